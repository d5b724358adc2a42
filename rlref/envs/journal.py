"""Bringing envs back in mid-episode without saving them.

Emulators and physics engines cannot be pickled, but they are deterministic. An env's state is the
seed of its last seeded reset, what it carried into that reset, and the actions since; a running
checksum proves the replay right.
"""

from copy import copy
from typing import Any
from zlib import crc32

import numpy as np

from rlref.core import State, committed_zeros
from rlref.envs.batched import Batched
from rlref.envs.outcome import UNSEEDED, Outcome, Simulator
from rlref.envs.simulators import InProcess
from rlref.maths.seeds import env_seed, generator
from rlref.spaces import Actions

MAX_STEPS = 40_000
"""Per env: more than the longest Atari game, and the steps between two seeds."""
MAX_BYTES = 16_000_000
SNAPSHOT_STEPS = 500
"""A vector env is never seeded again, but one with a `state_dict` is asked for it this often."""
FRAME_CHECK_STEPS = 16
"""Images enter the checksum this seldom, since each costs as much as storing it."""


class Journal:
    def __init__(
        self,
        num_envs: int,
        actions: Actions,
        seed: int,
        reseed_steps: int | None,
        first_env: int = 0,
    ) -> None:
        """With no `reseed_steps` the envs are seeded once, together, and share one checksum."""
        self._seed, self._reseed_steps, self._first_env = seed, reseed_steps, first_env
        dtype = actions.compact_dtype
        rows = min(MAX_STEPS, MAX_BYTES // (num_envs * actions.size * dtype.itemsize))
        rows = max(rows, 2 * (reseed_steps or 1))
        self._actions = committed_zeros((rows, num_envs, *actions.shape), dtype)
        self.vector_steps = 0
        self._seeded_at = [0] * num_envs
        self._seedings = [0] * num_envs
        self._checksums = [0] * num_envs
        self._carried: list[str | None] = [None] * num_envs
        self._frame_check_steps = FRAME_CHECK_STEPS
        self._loaded_rows = 0
        self._last_seen: list[int] | None = None  # checksums of what the envs showed when saved

    def seed_of(self, env: int, seeding: int = 1) -> int:
        return env_seed(self._seed, "train", self._first_env + env, seeding)

    def reset(
        self, simulator: Simulator, envs: list[int], seeded: list[int] | None = None
    ) -> np.ndarray:
        """Restarts these envs. Each gets a new seed now and then, which keeps the replay short."""
        now, period, seeds = self.vector_steps, self._reseed_steps, dict.fromkeys(envs, UNSEEDED)
        if seeded is None:
            seeded = [env for env in envs if period and now - self._seeded_at[env] >= period]
        for env in seeded:
            self._carried[env] = simulator.carried(env) if period else None
            self._seedings[env] += 1
            self._seeded_at[env], self._checksums[env] = now, 0
            if period or env == 0:  # the others' would not be used, and are slow to draw
                seeds[env] = self.seed_of(env, self._seedings[env])
        obs = simulator.reset(np.array(envs), np.array(list(seeds.values())))
        by_checksum = zip(envs, obs, strict=True) if period else [(0, obs)]
        for env, shown in by_checksum:
            self._checksums[env] = crc32(shown.tobytes(), self._checksums[env])
        return obs

    def snapshot_if_due(self, vector: Simulator) -> None:
        """Before a step, so that a replay always has one to prove the snapshot by."""
        if self.vector_steps - self._seeded_at[0] >= min(SNAPSHOT_STEPS, len(self._actions)):
            self._carried[0], self._checksums[0] = vector.carried(0), 0
            self._seeded_at = [self.vector_steps] * len(self._seeded_at)

    def record_step(self, action: np.ndarray, outcome: Outcome) -> None:
        now, obs, checksums = self.vector_steps, outcome.obs, self._checksums
        self._actions[now % len(self._actions)] = action
        self.vector_steps += 1
        images = obs.ndim == 4
        checks_obs = not images or now % self._frame_check_steps == 0
        if self._reseed_steps is None:
            seen = obs.tobytes() if checks_obs else b""
            checksums[0] = crc32(seen + outcome.reward.tobytes(), checksums[0])
            return
        if checks_obs:  # a stack's other planes move with its last
            rows: Any = map(np.ascontiguousarray, obs[:, -1]) if images else obs
            checksums = list(map(crc32, rows, checksums))
        # As one bytes object each, which are far quicker to make than one array each.
        self._checksums = list(map(crc32, outcome.reward.view("V8").tolist(), checksums))

    def replay(self, simulator: Simulator) -> np.ndarray | str:
        """Re-runs the envs to where they were. Returns their observations, or why it could not."""
        if self.vector_steps - min(self._seeded_at) > self._loaded_rows:
            what = "an episode" if self._reseed_steps else "a vector env with no state_dict"
            return f"{what} has outlasted the {self._loaded_rows:,} actions that are kept"
        # Alone, an env needs no steps but its own.
        parts = simulator.apart() if isinstance(simulator, InProcess) else [simulator]
        shown, checksums = [], []
        try:
            for first_env, part in enumerate(parts):
                obs, own = self._replay(part, first_env)
                shown.append(obs)
                checksums += own
        except Exception as error:  # an env that has gone another way may refuse an action
            if not isinstance(simulator, InProcess | Batched):  # it cannot start anew either
                raise
            for env, carried in enumerate(self._carried):
                if carried is not None:  # it may be why
                    simulator.carry(env, None)
            return f"replaying the actions raised {type(error).__name__}: {error}"
        obs = np.concatenate(shown)
        if checksums != self._checksums or self._last_seen not in (None, _checksums_of(obs)):
            return "the same seed and actions gave other observations or rewards"
        return obs

    def _replay(self, simulator: Simulator, first_env: int) -> tuple[np.ndarray, list[int]]:
        """Envs that step together start over together, and each is seeded when its turn comes."""
        count, observations = simulator.num_envs, simulator.observations
        columns = slice(first_env, first_env + count)
        starts = np.array(self._seeded_at[columns])
        # The journal of these envs, as it was just before each one's last seed.
        past = copy(self)
        past._first_env, past._actions = self._first_env + first_env, self._actions[:, columns]
        past._seedings = [seedings - 1 for seedings in self._seedings[columns]]
        past._seeded_at, past._checksums = [0] * count, [0] * count
        carried, past._carried = self._carried[columns], [None] * count
        past.vector_steps = int(starts.min())
        obs = np.zeros((count, *observations.shape), observations.dtype)
        ended = np.ones(count, bool)
        if carriers := [env for env in range(count) if carried[env] is not None]:
            # What an env carried is what had changed since its first reset.
            simulator.reset(np.array(carriers), np.array(list(map(past.seed_of, carriers))))
        if carriers and isinstance(simulator, Batched):  # a snapshot stands in for the seed
            simulator.carry(0, carried[0])
            obs, ended[:], starts[:] = simulator.shown, False, -1
        while True:
            seeded = starts == past.vector_steps
            for env in carriers:
                if seeded[env]:
                    simulator.carry(env, carried[env])
            if envs := np.flatnonzero(ended | seeded).tolist():
                obs[envs] = past.reset(simulator, envs, np.flatnonzero(seeded).tolist())
            if past.vector_steps == self.vector_steps:
                return obs, past._checksums
            action = past._actions[past.vector_steps % len(past._actions)]
            simulator.send(_playable(action, obs, simulator))
            outcome = simulator.recv()
            past.record_step(action, outcome)
            obs, ended = outcome.obs, outcome.terminated | outcome.truncated

    def state_dict(self, obs: np.ndarray) -> State:
        return {
            "actions": self._actions[: self.vector_steps],
            "vector_steps": self.vector_steps,
            "seeded_at": list(self._seeded_at),
            "seedings": list(self._seedings),
            "checksums": list(self._checksums),
            "frame_check_steps": self._frame_check_steps,
            "last_seen": _checksums_of(obs),
            **({"carried": list(self._carried)} if any(self._carried) else {}),
        }

    def load_state_dict(self, state: State) -> None:
        self.vector_steps = state["vector_steps"]
        saved = np.asarray(state["actions"])  # a ring, which need not be as long as this one
        self._loaded_rows = len(saved)
        if len(saved) > len(self._actions):
            self._actions = np.zeros_like(saved)
        steps = np.arange(self.vector_steps - len(saved), self.vector_steps)
        self._actions[steps % len(self._actions)] = saved[steps % max(len(saved), 1)]
        self._seeded_at, self._seedings = list(state["seeded_at"]), list(state["seedings"])
        self._checksums = list(state["checksums"])
        self._carried = list(state.get("carried", [None] * len(self._checksums)))
        self._frame_check_steps, self._last_seen = state["frame_check_steps"], state["last_seen"]


def _playable(recorded: np.ndarray, obs: np.ndarray, simulator: Simulator) -> np.ndarray:
    """Recorded actions for the env. One that is elsewhere than it was still gets a legal one."""
    actions, legal = simulator.actions, simulator.observations.legal(obs)
    action = recorded.astype(actions.dtype)
    if legal is not None and (illegal := ~actions.allowed(action, legal)).any():
        action[illegal] = actions.random(generator(0, "replay"), illegal.sum(), legal[illegal])
    return actions.decode(action)


def _checksums_of(obs: np.ndarray) -> list[int]:
    return [crc32(row.tobytes()) for row in obs]
