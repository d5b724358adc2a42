"""Small envs whose right answers are known. Name one as `env.id=tests.toys:Loop`."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class Toy(gym.Env):
    """Counts its steps in `t`. Subclasses give `observe` and `outcome`."""

    observation_space = Box(-1, 1, (1,), np.float32)
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), f"illegal action {action!r}"
        self.t += 1
        reward, terminated, truncated = self.outcome(action)
        return self.observe(), reward, terminated, truncated, {}

    def observe(self):
        return np.ones(1, np.float32)


class Loop(Toy):
    """Reward 1, cut after 5 steps: worth 10 at gamma 0.9, and under 4 if the cut is an ending."""

    def outcome(self, action):
        return 1.0, False, self.t >= 5


class OneShot(Toy):
    """Reward 1, then the end: worth 1."""

    def outcome(self, action):
        return 1.0, True, False


class Detour(Toy):
    """Action 0 pays 1 and ends. Action 1 pays 0, and then 10."""

    def observe(self):
        return np.array([min(self.t, 1)], np.float32)

    def outcome(self, action):
        if self.t == 2:
            return 10.0, True, False
        return float(action == 0), bool(action == 0), False


class Endless(Toy):
    """Never ends. Pays 1 for naming the sign of the observation."""

    def observe(self):
        self.shown = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.shown

    def outcome(self, action):
        return float(action == (self.shown[0] > 0)), False, False


class Counter(Toy):
    """Shows (env, episode, step), as a vector or in an image's first pixels. Pays 1, 10, 100..."""

    def __init__(self, index=0, length=5, truncate=False, image=False):
        self.index, self.length, self.truncate, self.image = index, length, truncate, image
        self.episode = -1
        self.observation_space = Box(0, 255, (8, 8), np.uint8) if image else Box(0, np.inf, (3,))

    def reset(self, *, seed=None, options=None):
        self.episode += 1
        return super().reset(seed=seed)

    def observe(self):
        code = [self.index, self.episode, self.t]
        if not self.image:
            return np.array(code, np.float32)
        frame = np.full((8, 8), 255, np.uint8)
        frame[0, :3] = np.mod(code, 256)
        return frame

    def outcome(self, action):
        over = self.t >= self.length
        return 10.0 ** (self.t - 1), over and not self.truncate, over and self.truncate


class Lottery(Toy):
    """One step. Action 0 pays 1. Action 1 pays 100 one time in 20, so it is worth 5."""

    def outcome(self, action):
        return 100.0 * (self.np_random.random() < 0.05) if action else 1.0, True, False
