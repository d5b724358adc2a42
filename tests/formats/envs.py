"""The envs and torsos that the committed runs name. They stand for a user's code, so they stay as
they are: a release that needs them changed has broken that user."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from torch import nn

CELLS = 4


class Chase(gym.Env):
    """Reach the goal on a small grid. Episodes end in both ways."""

    observation_space = Box(0, CELLS - 1, (4,))
    action_space = Discrete(4)
    MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.goal = self.np_random.integers(CELLS, size=(2, 2))
        self.steps = 0
        return self.observe(), self.info()

    def step(self, action):
        self.at = np.clip(self.at + self.move(action), 0, CELLS - 1)
        self.steps += 1
        distance = float(np.abs(self.at - self.goal).sum())
        return self.observe(), 1 - distance / 4, distance == 0, self.steps == 7, self.info()

    def move(self, action):
        return self.MOVES[action]

    def observe(self):
        return np.array([*self.at, *self.goal], np.float32)

    def info(self):
        return {}

    def planes(self):
        planes = np.zeros((CELLS, CELLS, 2), np.uint8)
        planes[(*self.at, 0)] = planes[(*self.goal, 1)] = 1
        return planes

    def legal(self):
        after = self.at + self.MOVES
        return ((after >= 0) & (after < CELLS)).all(axis=1).astype(np.int8)


class Pixels(Chase):
    observation_space = Box(0, 255, (2 * CELLS, 3 * CELLS), np.uint8)

    def observe(self):
        grey = self.planes() @ np.array([170, 80], np.uint8)
        return grey.repeat(2, axis=0).repeat(3, axis=1)


class Board(Chase):
    observation_space = Box(0, 1, (CELLS, CELLS, 2))

    def observe(self):
        return self.planes().astype(np.float32)


class MaskInInfo(Chase):
    def move(self, action):
        assert self.legal()[action]
        return super().move(action)

    def info(self):
        return {"action_mask": self.legal()}


class MaskInObservation(MaskInInfo):
    observation_space = Dict(places=Chase.observation_space, action_mask=Box(0, 1, (4,), np.int8))

    def observe(self):
        return {"places": super().observe(), "action_mask": self.legal()}

    def info(self):
        return {}


class UnequalChoices(Chase):
    action_space = MultiDiscrete([2, 4, 3])  # whether to move, which way, and how far

    def move(self, action):
        return action[0] * self.MOVES[action[1]] * (action[2] + 1)


def next_step_vector(num_envs: int = 2) -> gym.vector.VectorEnv:
    """The step after each ending is idle."""
    mode = gym.vector.AutoresetMode.NEXT_STEP
    return gym.vector.SyncVectorEnv([Chase] * num_envs, autoreset_mode=mode)


class FlatTorso(nn.Module):
    """Takes `(features,)` alone. Under Muon, format 1 gave `output` to Adam by its name."""

    def __init__(self, shape):
        super().__init__()
        (features,) = shape
        self.hidden, self.output = nn.Linear(features, 6), nn.Linear(6, 5)

    def forward(self, x):
        return self.output(self.hidden(x).tanh())
