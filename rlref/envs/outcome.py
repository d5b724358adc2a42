"""What all ways of stepping N envs have in common."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple, Protocol

import numpy as np

from rlref.envs.infos import Numbers
from rlref.spaces import Actions, Observations

UNSEEDED = -1


class Outcome(NamedTuple):
    obs: np.ndarray  # packed, and not written to again
    reward: np.ndarray  # as the env's wrappers leave it
    terminated: np.ndarray
    truncated: np.ndarray
    life_lost: np.ndarray
    scores: Mapping[int, float] = MappingProxyType({})  # by row: ended games that report their own
    numbers: Numbers = MappingProxyType({})
    # Only a user's vector env needs the last two.
    raw_reward: np.ndarray | None = None  # what is scored, if that is not `reward`
    continues: np.ndarray | None = None  # it needs `reset`, though no game has ended


class Simulator(Protocol):
    num_envs: int
    observations: Observations
    actions: Actions

    def reset(self, envs: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """Restarts the envs with these indices, and returns their observations."""

    def send(self, env_action: np.ndarray) -> None: ...

    def recv(self) -> Outcome: ...

    def close(self) -> None: ...
