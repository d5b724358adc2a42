"""Keeping an env's score apart from the rewards that wrappers make of it."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np

from rlref.envs.wrappers import LIFE_LOST, SCORE, Env, Info, Step, Transparent, wrappers_of
from rlref.errors import RlrefError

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
    if isinstance(episode, Mapping) and np.size(episode.get("r", ())) == 1:  # not one per objective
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
    rows = [row for row in np.flatnonzero(ended & given).tolist() if np.size(values[row]) == 1]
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
        self.sees_vectors = False  # a reward per objective, which a wrapper further out weighs

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        self.score, self.unclaimed, self.resets, self.game_over = 0.0, 0.0, self.resets + 1, False
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Step:
        _, reward, terminated, truncated, info = step = self.env.step(action)
        if getattr(reward, "size", 1) != 1 or isinstance(reward, list | tuple | dict):
            self.sees_vectors = True
            return step
        reward = reward.item() if isinstance(reward, np.ndarray) else reward
        self.score += float(reward)
        self.unclaimed += float(reward)
        self.game_over = bool(terminated or truncated)
        if self.game_over and (reported := reported_score(info)) is not None:
            self.score = reported
        return step


def insert_meters(env: Env) -> list[Meter]:
    """Beneath each wrapper that rescales rewards or records episodes, innermost first."""
    meters = []
    for wrapper in reversed(list(wrappers_of(env))):
        # Monitor is Stable-Baselines3's RecordEpisodeStatistics.
        if isinstance(wrapper, _ABOVE_THE_SCORE) or type(wrapper).__name__ == "Monitor":
            if not isinstance(wrapper.env, Meter):  # a factory may return one env again
                wrapper.env = Meter(wrapper.env)
            meters.append(wrapper.env)
    return meters


class Scored(Transparent):
    """Reports whole games, and the score of the innermost meter that sees plain rewards."""

    def __init__(self, env: Env, meters: list[Meter], raw_rewards: bool) -> None:
        super().__init__(env)
        self._meters, self._raw_rewards = meters, raw_rewards
        self._next_start: tuple[Any, Info] | None = None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        start, self._next_start = self._next_start, None
        if start is None or seed is not None or options:
            start = self.env.reset(seed=seed, options=options)
        return start

    def step(self, action: Any) -> Step:
        obs, reward, terminated, truncated, info = step = self.env.step(action)
        for meter in self._meters:
            if not meter.sees_vectors:
                break
        else:
            return step
        info = {**info, SCORE: meter.score}
        if self._raw_rewards:
            reward, meter.unclaimed = meter.unclaimed, 0.0
        if terminated and not meter.game_over:
            # A wrapper has ended the episode. Only a reset shows whether the game goes on, as
            # it does beneath the usual wrapper for Atari's lives.
            obs, resets = deepcopy(obs), meter.resets
            start = self.env.reset()
            if meter.resets == resets:
                return start[0], reward, False, truncated, info | {LIFE_LOST: True}
            self._next_start = start
        return obs, reward, terminated, truncated, info


def scored_member(env: Env) -> Env:
    """Does for one env of Gymnasium's vector envs what is done for a single env."""
    refuse_running_statistics(env, rewards_too=True)
    if isinstance(env, Scored) or not (meters := insert_meters(env)):
        return env
    return Scored(env, meters, raw_rewards=False)


class VectorMeter(gym.vector.VectorWrapper):
    """Keeps a step's rewards, at the place in a vector env's stack where they are its own."""

    reward: np.ndarray | None = None  # also where there is one per objective

    def step(self, actions: Any) -> Any:
        step = self.env.step(actions)
        self.reward = np.array(step[1], np.float64) if np.ndim(step[1]) == 1 else None
        return step


def insert_vector_meter(vector: Any) -> VectorMeter | None:
    refuse_running_statistics(vector, rewards_too=True)
    if isinstance(base := vector.unwrapped, gym.vector.SyncVectorEnv):
        base.envs[:] = map(scored_member, base.envs)
    known = gym.wrappers.vector
    for wrapper in reversed(list(wrappers_of(vector))):
        if isinstance(wrapper, known.TransformReward | known.VectorizeTransformReward):
            if not isinstance(wrapper.env, VectorMeter):
                wrapper.env = VectorMeter(wrapper.env)
            return wrapper.env
    return None
