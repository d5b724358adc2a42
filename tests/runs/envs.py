"""Envs that make resuming hard, and callables that show whether they were called."""

import itertools
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, Discrete

from tests.toys import Endless, Toy


class Clock(Toy):
    """Shows (a number that no other episode has had, the step), whatever the seed."""

    observation_space = Box(0, np.inf, (2,), np.float32)
    episodes = itertools.count()

    def reset(self, *, seed=None, options=None):
        self.episode = next(self.episodes)
        return super().reset(seed=seed)

    def observe(self):
        return np.array([self.episode, self.t], np.float32)

    def outcome(self, action):
        return 1.0, self.t >= 7, False


class Offset(Endless):
    action_space = Discrete(3, start=-1)


class Refusing(Endless):
    """Raises at as many steps as `refusals` says."""

    refusals = 0

    def outcome(self, action):
        if self.t == 40 and Refusing.refusals:
            Refusing.refusals -= 1
            raise LookupError("no such move")
        return super().outcome(action)


class Poisoned(Endless):
    """Pays NaN at its step 37, once a test has set `poisoned`."""

    poisoned = False

    def outcome(self, action):
        reward, *flags = super().outcome(action)
        return np.nan if self.poisoned and self.t == 37 else reward, *flags


class Scripted(Toy):
    """One step an episode, which pays whatever `pay` is."""

    pay = 0.0

    def outcome(self, action):
        return self.pay, True, False


def write_marker(*arguments, marker=None, **others):
    Path(marker or "marker").touch()


class WritesMarker:
    def __init__(self, *arguments, marker=None, **others):
        Path(marker or "marker").touch()
