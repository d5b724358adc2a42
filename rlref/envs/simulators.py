"""Stepping N envs in this process. They do not reset by themselves: `vector.py` does that."""

from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np

from rlref.envs import contract
from rlref.envs.contract import BrokenContract
from rlref.envs.infos import numbers_of
from rlref.envs.make import EnvMaker
from rlref.envs.outcome import UNSEEDED, Outcome
from rlref.envs.scores import reported_score
from rlref.envs.wrappers import LEGAL, Env
from rlref.spaces import Actions


class InProcess:
    """Results are held against the contract one by one only once they have failed to pack."""

    def __init__(self, envs: list[Env], maker: EnvMaker) -> None:
        self.envs, self.num_envs, self.maker = envs, len(envs), maker
        self.actions = Actions(envs[0].action_space)
        self.observations = maker.observations(envs[0].observation_space, self.actions)
        self._info_keys = maker.settings.info_keys
        self._sent: Any = ()
        self._open = list(envs)

    def apart(self) -> list["InProcess"]:
        return [InProcess([env], self.maker) for env in self.envs]

    def reset(self, envs: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        starts = []
        try:
            for env, seed in zip(envs.tolist(), seeds.tolist(), strict=True):
                start = self.envs[env].reset(seed=None if seed == UNSEEDED else seed)
                starts.append(start)
                if type(start) is not tuple or type(start[-1]) is not dict:
                    contract.check_reset(start)
            obs, infos = zip(*starts, strict=True)
            masks = self.observations.takes_mask and [info[LEGAL] for info in infos]
            return self.observations.pack_each(obs, masks)
        except Exception as error:
            self._blame(error, envs.tolist(), starts, contract.check_reset)

    def send(self, env_action: np.ndarray) -> None:
        self._sent = self.actions.split(env_action)

    def recv(self) -> Outcome:
        steps = []
        try:
            for env, action in zip(self.envs, self._sent, strict=True):
                steps.append(env.step(action))
            obs, rewards, terminated, truncated, infos = zip(*steps, strict=True)
            life_lost = [info.get("life_lost", False) for info in infos]
            reward, flags = np.array(rewards), np.array([terminated, truncated, life_lost])
            if reward.ndim != 1 or reward.dtype.kind not in "biuf" or flags.dtype.kind != "b":
                for step in steps:
                    contract.check_step(step)
                flags = flags.astype(bool)
            masks = self.observations.takes_mask and [info[LEGAL] for info in infos]
            packed, reward = self.observations.pack_each(obs, masks), reward.astype(np.float64)
            if not (self._info_keys or any(infos)):
                return Outcome(packed, reward, flags[0], flags[1], flags[2])
            numbers = numbers_of(infos, self._info_keys)
        except Exception as error:
            self._blame(error, range(self.num_envs), steps, contract.check_step)
        scores = {}
        for row, info in enumerate(infos):
            if (terminated[row] or truncated[row]) and (score := reported_score(info)) is not None:
                scores[row] = score
        return Outcome(packed, reward, flags[0], flags[1], flags[2], scores, numbers)

    def _blame(
        self, error: Exception, envs: Iterable[int], results: list[Any], check: Callable[..., None]
    ) -> NoReturn:
        """Raises for the first env that broke the contract, and else the error as it was."""
        for row, env in enumerate(envs):
            try:
                if row == len(results):  # this one raised
                    raise contract.tripped_wrapper(error) or error
                check(results[row])
                for leaf in self.observations.leaves:
                    contract.checked_part(leaf, results[row][0])
                numbers_of([results[row][-1]], self._info_keys)
            except BrokenContract as problem:
                problem.env = env
                raise problem from None
        raise error

    def close(self) -> None:
        while self._open:
            self._open.pop(0).close()
