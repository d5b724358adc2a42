"""Rules that span several keys: which keys have an effect, and which values go together."""

import re
from collections.abc import Callable, Collection
from typing import Any

from rlref.errors import RlrefError, did_you_mean
from rlref.settings.parsing import Flat, flatten, to_tree, unflatten, walk
from rlref.settings.schema import DQNSettings, PPOSettings, ReplaySettings, Settings

TORSO_NAMES = ("compact", "nature", "impala")
STORAGE_FOR = {"dqn": "replay", "ppo": "rollout"}

# The keys, when they have an effect, and that condition in words.
_CONDITIONS: tuple[tuple[str, Callable[[Flat], Any], str], ...] = (
    ("agent.noise agent.noise_sigma", lambda s: s["agent.noisy"], "agent.noisy=true"),
    ("agent.atoms", lambda s: s["agent.head"] != "scalar", "agent.head=categorical or quantile"),
    (
        "agent.v_min agent.v_max",
        lambda s: s["agent.head"] == "categorical",
        "agent.head=categorical",
    ),
    ("agent.loss", lambda s: s["agent.head"] == "scalar", "agent.head=scalar"),
    ("agent.optimizer_eps", lambda s: s["agent.optimizer"] != "sgd", "an optimizer other than sgd"),
    ("agent.lr_schedule", lambda s: s["agent.lr_end_fraction"] < 1, "agent.lr_end_fraction < 1"),
    ("agent.kwargs", lambda s: s["agent._target_"], "agent._target_"),
    (
        "storage.alpha storage.beta_start storage.beta_end",
        lambda s: s["storage.prioritized"],
        "storage.prioritized=true",
    ),
    ("env.game env.sticky_action_prob", lambda s: s["env.suite"] == "atari", "an Atari game"),
    ("env.native", lambda s: s["env.suite"] == "atari", "an Atari game"),
    (
        "env.frame_stack env.grayscale env.image_size env.max_pool",
        lambda s: s["env.suite"] != "vector",
        "an env whose observation is one uint8 image (for others, see env.wrappers)",
    ),
)
# These stay in a saved config even without an effect, so only a change to them is refused.
_CONDITIONS_FOR_CHANGE: tuple[tuple[str, Callable[[Flat], Any], str], ...] = (
    ("env.max_pool", lambda s: s["env.frame_skip"] > 1, "env.frame_skip above 1"),
    (
        "agent.epsilon.schedule",
        lambda s: s["agent.epsilon.start"] > s["agent.epsilon.end"],
        "agent.epsilon.start above agent.epsilon.end",
    ),
    (
        "memory.limit_bytes",
        lambda s: s["memory.check"] or s["memory.watch"],
        "memory.check or memory.watch",
    ),
)


def idle_keys(flat: Flat) -> dict[str, str]:
    """The keys that have no effect under these settings, each with what it would need."""
    return {
        dotted: needs
        for keys, applies, needs in _CONDITIONS
        for dotted in keys.split()
        if dotted in flat and not applies(flat)
    }


def to_config(settings: Settings) -> dict[str, Any]:
    """The resolved config as it is saved: every key that has an effect, and no other."""
    flat = flatten(to_tree(settings))
    idle = idle_keys(flat)
    tree = unflatten({dotted: value for dotted, value in flat.items() if dotted not in idle})
    return dict(sorted(tree.items(), key=lambda item: isinstance(item[1], dict)))


def check_settings(settings: Settings, chosen: Collection[str] = ()) -> None:
    """Refuses settings that contradict each other, and `chosen` keys that would be ignored."""
    flat, entries = flatten(to_tree(settings)), dict(walk(Settings))
    idle = idle_keys(flat)
    for keys, applies, needs in _CONDITIONS_FOR_CHANGE:
        for dotted in keys.split():
            if flat.get(dotted) not in (None, entries[dotted].default) and not applies(flat):
                idle.setdefault(dotted, needs)
    for dotted, needs in idle.items():
        _refuse(dotted in chosen, f"{dotted} would have no effect: it needs {needs}. Leave it out.")
    _refuse(
        not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", settings.device),
        f"device={settings.device} is not valid: give auto, cpu, cuda, cuda:N or mps.",
    )
    _refuse(
        settings.stop_at_return is not None and settings.eval.every_steps == 0,
        "stop_at_return needs evaluations during the run: set eval.every_steps above 0.",
    )
    _refuse(
        settings.experiment is not None and not is_plain_name(settings.experiment),
        f"experiment={settings.experiment} must be a plain name, since it names a folder.",
    )
    size = settings.env.image_size
    _refuse(
        isinstance(size, tuple) and len(size) != 2,
        "env.image_size must be one number, [height,width], auto or null.",
    )
    _check_agent(settings.agent)
    if isinstance(settings.storage, ReplaySettings):
        _check_replay(settings.storage, settings.env.num_envs)
    else:
        samples = settings.storage.rollout_steps * settings.env.num_envs
        _refuse(
            settings.agent.batch_size > samples,
            f"agent.batch_size={settings.agent.batch_size} exceeds the rollout's {samples} steps "
            "(storage.rollout_steps x env.num_envs). Lower it, or raise one of those.",
        )


def is_plain_name(name: str) -> bool:
    """Fit to name one folder, and not a hidden one, which reports would pass over."""
    return re.fullmatch(r"[^./\\\0][^/\\\0]*", name) is not None


def is_import_path(torso: object) -> bool:
    return isinstance(torso, str) and ("." in torso or ":" in torso)


def _refuse(wrong: bool, message: str) -> None:
    if wrong:
        raise RlrefError(message)


def _check_agent(agent: DQNSettings | PPOSettings) -> None:
    if isinstance(agent.torso, str):
        _refuse(
            agent.torso not in TORSO_NAMES and not is_import_path(agent.torso),
            f"agent.torso={agent.torso} is not known: give {', '.join(TORSO_NAMES)}, a list of "
            f"[channels,kernel,stride], or module:Class.{did_you_mean(agent.torso, TORSO_NAMES)}",
        )
    else:
        _refuse(
            any(len(layer) != 3 for layer in agent.torso),
            "Each layer of agent.torso is [channels,kernel,stride], as in [[16,8,4],[32,4,2]].",
        )
    _refuse(
        agent.lr_schedule == "exponential" and agent.lr_end_fraction == 0,
        "agent.lr_schedule=exponential never reaches 0: set agent.lr_end_fraction above 0.",
    )
    if not isinstance(agent, DQNSettings):
        return
    epsilon = agent.epsilon
    for first, second, values in (
        ("target_every_steps", "target_tau", (agent.target_every_steps, agent.target_tau)),
        ("epsilon.fraction", "epsilon.steps", (epsilon.fraction, epsilon.steps)),
    ):
        _refuse(values.count(None) != 1, f"Set exactly one of agent.{first} and agent.{second}.")
    _refuse(
        epsilon.end > epsilon.start,
        f"agent.epsilon.end={epsilon.end} must not exceed agent.epsilon.start={epsilon.start}.",
    )
    _refuse(
        epsilon.schedule == "exponential" and epsilon.end == 0 < epsilon.start,
        "agent.epsilon.schedule=exponential never reaches 0: set agent.epsilon.end above 0.",
    )
    if agent.v_min is None or agent.v_max is None:
        _refuse(agent.v_min != agent.v_max, "Set both agent.v_min and agent.v_max, or neither.")
    else:
        _refuse(agent.v_min >= agent.v_max, "agent.v_min must be below agent.v_max.")


def _check_replay(replay: ReplaySettings, num_envs: int) -> None:
    _refuse(
        replay.capacity < replay.n_step * num_envs,
        f"storage.capacity={replay.capacity} is too small: it must hold at least "
        f"storage.n_step x env.num_envs = {replay.n_step * num_envs} steps.",
    )
