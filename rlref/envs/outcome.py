"""What all ways of stepping N envs have in common."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from rlref.spaces import Actions, Observations

UNSEEDED = -1


class Outcome(NamedTuple):
    obs: np.ndarray  # packed, and not written to again
    reward: np.ndarray  # float64, as the env's wrappers leave it
    terminated: np.ndarray
    truncated: np.ndarray
    life_lost: np.ndarray  # the return ends, though the game goes on
    # By row: the ended games that report a score of their own.
    scores: Mapping[int, float] = {}
    numbers: Mapping[str, np.ndarray] = {}  # see `infos.Numbers`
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

    def carried(self, env: int) -> str | None:
        """What a seed and the actions since would not bring back: see `lasting.py`."""

    def carry(self, env: int, text: str | None) -> None: ...

    def close(self) -> None: ...
