"""A small env of the kind that people write themselves: a file cache fed by a request trace."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete, MultiBinary

FILES = 50
SLOTS = 5
POPULAR_SHARE = 0.6
REQUESTS = 500


class FileCache(gym.Env[np.ndarray, int]):
    """Decide whether a requested file goes into the cache, in place of the least recently used.

    The observation marks the cached files and the requested one, and each hit pays 1. As many
    files are popular as there are slots, so the best policy admits those alone, for about 300 hits.
    """

    def __init__(self) -> None:
        self.observation_space = MultiBinary(2 * FILES)
        self.action_space: gym.Space[Any] = Discrete(2)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        popular = self.np_random.random(REQUESTS + 1) < POPULAR_SHARE
        self._trace = self.np_random.integers(
            np.where(popular, 0, SLOTS), np.where(popular, SLOTS, FILES)
        ).tolist()
        self._cached: list[int] = []  # least recently used first
        self._served = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        file = self._trace[self._served]
        hit = file in self._cached
        if hit or action == 1:
            self._cached = [*(other for other in self._cached if other != file), file][-SLOTS:]
        self._served += 1
        # The trace runs out, but a cache's work does not: this is a truncation.
        return self._observe(), float(hit), False, self._served == REQUESTS, {}

    def _observe(self) -> np.ndarray:
        obs = np.zeros(2 * FILES, np.int8)
        obs[[*self._cached, FILES + self._trace[self._served]]] = 1
        return obs
