"""Stepping N envs in this process. They do not reset by themselves: `vector.py` does that."""

from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np

from rlref.envs import contract
from rlref.envs.contract import BrokenContract
from rlref.envs.infos import numbers_of
from rlref.envs.lasting import Lasting
from rlref.envs.make import EnvMaker
from rlref.envs.outcome import UNSEEDED, Outcome
from rlref.envs.scores import reported_score
from rlref.envs.wrappers import LEGAL, LIFE_LOST, Env
from rlref.spaces import MASK_KEY, Actions


class InProcess:
    """Results are held against the contract one by one only once they have failed to pack."""

    def __init__(self, envs: list[Env], maker: EnvMaker) -> None:
        self.envs, self.num_envs, self.maker = envs, len(envs), maker
        self.actions = Actions(envs[0].action_space)
        self.observations = maker.observations(envs[0].observation_space, self.actions)
        self._info_keys, self._guards_mask = maker.settings.info_keys, maker.settings.mask_guard
        self._spaces = [contract.spaces_of(env) for env in envs]
        self._lasting: list[Lasting] = list(map(Lasting, envs))
        self._sent: Any = ()
        self._open = list(envs)

    def apart(self) -> list["InProcess"]:
        """The same envs, each stepped alone."""
        parts = [InProcess([env], self.maker) for env in self.envs]
        for part, lasting in zip(parts, self._lasting, strict=True):
            part._lasting = [lasting]
        return parts

    def carried(self, env: int) -> str | None:
        return self._lasting[env].save()

    def carry(self, env: int, text: str | None) -> None:
        self._lasting[env].load(text)

    def reset(self, envs: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        starts = []
        try:
            for env, seed in zip(envs.tolist(), seeds.tolist(), strict=True):
                own, (seen, taken) = self.envs[env], self._spaces[env]
                start = own.reset(seed=None if seed == UNSEEDED else seed)
                if own.action_space is not taken or own.observation_space is not seen:
                    contract.check_same_spaces(self._spaces[env], contract.spaces_of(own), env)
                if seed != UNSEEDED:
                    self._lasting[env].begin()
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
            life_lost = [info.get(LIFE_LOST, False) for info in infos]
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
            if self._guards_mask and MASK_KEY in info:
                contract.check_no_mask(info, row)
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
