"""The steps between formats for the trainer's part of a checkpoint. Each changes it in place.

`config` is the checkpoint's own, with today's keys.
"""

import numpy as np

from rlref.core import IDLE, State

_BLANK = -1  # the id of a frame of zeros
_NO_ACTION = -1  # how format 2 marked an idle step in a replay
_METRIC_SLOTS = 32


def _agent_in(state: State) -> State:
    """rlref's own part of the agent's state, which a subclass may have put under a key."""
    if "learner" in state:
        return state
    found = (_agent_in(part) for part in state.values() if isinstance(part, dict))
    return next(filter(None, found), {})


def from_1_to_2(trainer: State, config: State) -> None:
    learner, storage, env = _agent_in(trainer)["learner"], trainer["storage"], config["env"]
    totals = np.asarray(learner["tensors"]["totals"])
    learner["tensors"]["totals"] = np.pad(totals, (0, _METRIC_SLOTS - len(totals)))
    learner.setdefault("metrics", [])
    if "transitions" in storage:
        stack = 1 if env["suite"] == "vector" else env["frame_stack"]
        storage |= _rollout_with_frames(storage.pop("transitions"), stack)


def _rollout_with_frames(transitions: State, stack: int) -> State:
    """Format 1 kept both observations of each step whole, and now each frame is kept once."""
    columns = {name: np.asarray(column) for name, column in transitions.items()}
    obs, next_obs, reset = columns.pop("obs"), columns.pop("next_obs"), columns["reset"]
    (steps, num_envs), frame_shape = reset.shape, (obs.shape[2] // stack, *obs.shape[3:])
    frames: list[np.ndarray] = []

    def keep(frame: np.ndarray) -> int:
        frames.append(frame)
        return len(frames) - 1

    ids, showing = (
        np.zeros((steps, num_envs, stack + 1), np.int64),
        np.full((num_envs, stack), _BLANK),
    )
    for t, env in np.ndindex(steps, num_envs):
        if t == 0 or reset[t - 1, env]:
            first = obs[t, env].reshape(stack, *frame_shape)
            showing[env] = [keep(frame) if frame.any() else _BLANK for frame in first]
        ids[t, env] = [*showing[env], keep(next_obs[t, env, -frame_shape[0] :])]
        showing[env] = ids[t, env, 1:]
    kept = np.array(frames, obs.dtype).reshape(len(frames), *frame_shape)
    return {
        "columns": columns | {"frame_ids": ids},
        "frames": {"frames": kept, "oldest_id": 0, "next_id": len(kept)},
        "stacks": showing,
        "restarted": reset[-1] if steps else np.ones(num_envs, bool),
    }


def from_2_to_3(trainer: State, config: State) -> None:
    agent, storage = _agent_in(trainer), trainer["storage"]
    agent.setdefault("latest", {})
    num_envs = config["env"]["num_envs"]
    last, sums = np.full((1, num_envs), np.nan), np.zeros((0, num_envs))
    trainer["envs"].setdefault("tally", {"last": last, "sums": sums, "success": False})
    trainer["envs"]["journal"].setdefault("frame_check_steps", 1)
    trainer["envs"]["journal"].setdefault("last_seen", None)
    if "frozen" in agent:  # DQN's scales never grew
        agent["outgrown_by"] = []
    agent["generators"] = {}
    agent["image_offsets"] = _image_offsets(agent["learner"]["tensors"])
    # It has no count of resets, and of a subclass's modules only those that its objective used.
    agent["learner"]["partial"] = True
    # Format 1 chose between Muon and Adam by a layer's name, and such a run goes on that way.
    tensors, rule = agent["learner"]["tensors"], config["agent"]["optimizer"]
    agent["learner"]["rules"] = [
        "adam" if rule == "muon" and f"square_{index}" in tensors else rule
        for index in range(sum(name.startswith("mean_") for name in tensors))
    ]
    storage["columns"] |= storage.pop("extras", {})
    if storage.pop("has_idle_steps", False):
        action = np.asarray(storage["columns"]["action"])
        storage["columns"] |= {"action": action.clip(min=0), IDLE: action == _NO_ACTION}


def _image_offsets(tensors: State) -> np.ndarray:
    """Any image's std was raised by 8/255 of its declared range, which the saved scale shows."""
    [prefix, *_] = (
        name[: -len("variance")] for name in tensors if name.endswith("inputs.variance")
    )
    count, variance, scale = (
        np.asarray(tensors[prefix + x]) for x in ("count", "variance", "scale")
    )
    if variance.ndim > 1:  # pixels keep their rule
        return np.zeros(0)
    spread = 1 / scale.astype(np.float64)
    span = (spread - np.sqrt(variance)) * 255 / 8 if count else spread
    return np.where(np.abs(span - span.round()) < 0.01, span.round(), span).clip(min=0) * (8 / 255)
