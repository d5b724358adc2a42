"""Keeping an env's score apart from the rewards that wrappers make of it."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np

from rlref.envs.wrappers import Env, Info, Step, Transparent, wrappers_of
from rlref.errors import RlrefError

SCORE = "rlref_score"
_ABOVE_THE_SCORE = (
    gym.wrappers.TransformReward,  # ClipReward is one
    gym.wrappers.NormalizeReward,
    gym.wrappers.RecordEpisodeStatistics,
)


def reported_score(info: Info) -> float | None:
    """The score in an episode's last info, if it is not simply the sum of the rewards."""
    if SCORE in info:
        return info[SCORE]
    episode = info.get("episode")
    if isinstance(episode, Mapping) and "r" in episode:
        return float(np.asarray(episode["r"]).item())
    return None


def reported_scores(info: Info, ended: np.ndarray) -> dict[int, float]:
    """The same from a vector env's info, by row."""
    if SCORE in info:
        given, values = info[f"_{SCORE}"], info[SCORE]
    elif isinstance(episode := info.get("episode"), Mapping) and "r" in episode:
        given, values = info.get("_episode", True), episode["r"]
    else:
        return {}
    rows = np.flatnonzero(ended & given).tolist()
    return {row: float(np.asarray(values[row]).item()) for row in rows}


def refuse_running_statistics(env: Any, rewards_too: bool) -> None:
    known = gym.wrappers.vector if isinstance(env, gym.vector.VectorEnv) else gym.wrappers
    kinds: dict[type, str] = {known.NormalizeObservation: "agent.normalize_obs"}
    if rewards_too:
        kinds[known.NormalizeReward] = "agent.normalize_rewards"
    found = [
        (type(wrapper).__name__, key)
        for wrapper in wrappers_of(env)
        for kind, key in kinds.items()
        if isinstance(wrapper, kind) and getattr(wrapper, "update_running_mean", True)
    ]
    if found:
        names, keys = (" and ".join(part) for part in zip(*found, strict=True))
        raise RlrefError(
            f"The running statistics of {names} would differ in each copy of the env, and are not "
            f"saved with the policy. Leave out {names}: the agent does that work, under {keys}."
        )


class Meter(Transparent):
    """Adds up a game's rewards, at the place in the stack where they are still the env's own."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.score, self.unclaimed, self.resets, self.game_over = 0.0, 0.0, 0, False

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        self.score, self.unclaimed, self.resets, self.game_over = 0.0, 0.0, self.resets + 1, False
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Step:
        _, reward, terminated, truncated, info = step = self.env.step(action)
        self.score += float(reward)
        self.unclaimed += float(reward)
        self.game_over = bool(terminated or truncated)
        if self.game_over and (reported := reported_score(info)) is not None:
            self.score = reported
        return step


def insert_meter(env: Env) -> Meter | None:
    """Beneath the first wrapper that rescales rewards or records episodes, if there is one."""
    for wrapper in reversed(list(wrappers_of(env))):
        # Monitor is Stable-Baselines3's RecordEpisodeStatistics.
        if isinstance(wrapper, _ABOVE_THE_SCORE) or type(wrapper).__name__ == "Monitor":
            if not isinstance(wrapper.env, Meter):  # a factory may return one env again
                wrapper.env = Meter(wrapper.env)
            return wrapper.env
    return None


class Scored(Transparent):
    """Reports the meter's score, and whole games, whatever the wrappers between the two do."""

    def __init__(self, env: Env, meter: Meter, raw_rewards: bool) -> None:
        super().__init__(env)
        self._meter, self._raw_rewards = meter, raw_rewards
        self._next_start: tuple[Any, Info] | None = None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        start, self._next_start = self._next_start, None
        if start is None or seed is not None or options:
            start = self.env.reset(seed=seed, options=options)
        return start

    def step(self, action: Any) -> Step:
        obs, reward, terminated, truncated, info = self.env.step(action)
        meter = self._meter
        info = {**info, SCORE: meter.score}
        if self._raw_rewards:
            reward, meter.unclaimed = meter.unclaimed, 0.0
        if terminated and not meter.game_over:
            # A wrapper has ended the episode. Only a reset shows whether the game goes on, as
            # it does beneath the usual wrapper for Atari's lives.
            obs, resets = deepcopy(obs), meter.resets
            start = self.env.reset()
            if meter.resets == resets:
                return start[0], reward, False, truncated, info | {"life_lost": True}
            self._next_start = start
        return obs, reward, terminated, truncated, info


class VectorMeter(gym.vector.VectorWrapper):
    """Keeps a step's rewards, at the place in a vector env's stack where they are its own."""

    reward = np.empty(0)

    def step(self, actions: Any) -> Any:
        step = self.env.step(actions)
        self.reward = np.array(step[1], np.float64)
        return step


def insert_vector_meter(vector: Any) -> VectorMeter | None:
    """Also does for each env of a SyncVectorEnv what is done for a single one."""
    refuse_running_statistics(vector, rewards_too=True)
    if isinstance(base := vector.unwrapped, gym.vector.SyncVectorEnv):
        for index, env in enumerate(base.envs):
            refuse_running_statistics(env, rewards_too=True)
            if (meter := insert_meter(env)) and not isinstance(env, Scored):
                base.envs[index] = Scored(env, meter, raw_rewards=False)
    known = gym.wrappers.vector
    for wrapper in reversed(list(wrappers_of(vector))):
        if isinstance(wrapper, known.TransformReward | known.VectorizeTransformReward):
            if not isinstance(wrapper.env, VectorMeter):
                wrapper.env = VectorMeter(wrapper.env)
            return wrapper.env
    return None
