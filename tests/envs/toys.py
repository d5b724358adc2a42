"""Envs for the tests of the env stack: odd spaces, odd scales and typical mistakes."""

import os

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from tests.toys import Endless, Toy


def picture(shape, layout, dtype=np.uint8, bright=255):
    """Images whose bright half, left or right, gives the cue."""

    def show(cue, rng):
        image = rng.uniform(0, bright / 8, shape)
        columns = np.moveaxis(image, layout.index("w"), 0)
        half = len(columns) // 2
        columns[cue * half : (cue + 1) * half] = bright
        return image.astype(dtype)

    return Box(0, bright, shape, dtype), show


def number(scale=1.0, offset=0.0, shape=(2,), dtype=np.float32):
    """Noise, but for the last number, which gives the cue."""

    def show(cue, rng):
        value = rng.uniform(-1, 1, shape)
        value.flat[-1] = (2 * cue - 1) * rng.uniform(0.3, 1)
        return np.asarray(offset + scale * value, dtype)

    return Box(-np.inf, np.inf, shape, dtype), show


def _mixed(cue_in_image):
    space, draw = picture((12, 16, 3), "hwc")

    def show(cue, rng):
        other = int(rng.integers(2))
        in_image, in_mode = (cue, other) if cue_in_image else (other, cue)
        return {"camera": draw(in_image, rng), "mode": in_mode}

    return Dict(camera=space, mode=Discrete(2)), show


OBSERVATIONS = {
    "vector": number(),
    "scalar": number(shape=()),
    "matrix": number(shape=(2, 3), dtype=np.float64),
    "integers": number(scale=100, dtype=np.int16),
    "tiny": number(scale=1e-6),
    "huge": number(scale=1e8),
    "near_1000": number(offset=1000),
    "discrete": (Discrete(4, start=-2), lambda cue, rng: cue + 2 * int(rng.integers(2)) - 2),
    "multi_discrete": (
        MultiDiscrete([[3, 2]], start=[[0, 5]]),
        lambda cue, rng: np.array([[rng.integers(3), 5 + cue]]),
    ),
    "multi_binary": (MultiBinary(2), lambda cue, rng: np.array([rng.integers(2), cue], np.int8)),
    "nested": (
        Dict(z=Box(0, 1, (1,)), a=Tuple([Discrete(3), Dict(cue=MultiBinary(1))])),
        lambda cue, rng: {
            "a": (int(rng.integers(3)), {"cue": np.array([cue], np.int8)}),
            "z": rng.random(1, np.float32),
        },
    ),
    "grey": picture((10, 14), "hw"),
    "channels_last": picture((20, 100, 3), "hwc"),
    "channels_first": picture((3, 16, 24), "chw"),
    "float_image": picture((12, 16, 1), "hwc", np.float32, bright=1),
    "image_in_dict": _mixed(cue_in_image=True),
    "number_beside_image": _mixed(cue_in_image=False),
}

# The space, and the best action for either cue.
ACTIONS = {
    "discrete": (Discrete(2), (0, 1)),
    "offset": (Discrete(3, start=-1), (-1, 1)),
    "multi_discrete": (MultiDiscrete([3, 2], start=[-1, 4]), ([-1, 5], [1, 4])),
    "multi_binary": (MultiBinary((1, 2)), ([[0, 1]], [[1, 0]])),
    "box": (Box(-1, 1, (1, 2)), ([[-0.5, 0.5]], [[0.5, -1]])),
    "scalar_box": (Box(0, 1, ()), (0.2, 0.8)),
    "wide_box": (Box(1000, 5000, (1,), np.float64), ([2000], [5000])),
    "narrow_box": (Box(0, 1e-4, (1,)), ([2e-5], [7e-5])),
    "integer_box": (Box(0, 10, (1,), np.int32), ([2], [8])),
    "unbounded_box": (Box(-np.inf, np.inf, (1,)), ([-0.5], [1])),
}


class Cue(Toy):
    """Ten rounds of showing a cue. Each pays up to 0.1 x `pay` for the action that goes with it."""

    def __init__(self, shows="vector", takes="discrete", pay=1.0, base_pay=0.0):
        self.observation_space, self._show = OBSERVATIONS[shows]
        self.action_space, self._best = ACTIONS[takes]
        self._pay, self._base_pay = pay, base_pay

    def observe(self):
        self.cue = int(self.np_random.integers(2))
        return self._show(self.cue, self.np_random)

    def outcome(self, action):
        best = np.array(self._best[self.cue])
        if isinstance(self.action_space, Box):
            gap = np.abs(np.subtract(*self._best)).mean()
            merit = 1 - np.abs(action - best).mean() / gap  # 0.5 at most without the cue
        else:
            merit = np.array_equal(action, best)
        return self._base_pay + 0.1 * self._pay * float(merit), self.t >= 10, False


class Reach(Toy):
    """Walk along a line to a goal in 12 steps, in any units. A step costs the distance left."""

    def __init__(self, obs_scale=1.0, obs_offset=0.0, pay=1.0, push=None, image=False):
        self._obs_scale, self._obs_offset, self._pay, self._push = obs_scale, obs_offset, pay, push
        self._image = image
        self.observation_space = Box(-np.inf, np.inf, (2,))
        if image:
            self.observation_space = Box(0, 255, (24, 36, 3), np.uint8)
        self.action_space = Discrete(3) if push is None else Box(-push, push, (1,))

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        self.position, self.goal = self.np_random.uniform(-1, 1, 2)
        return super().reset()

    def observe(self):
        places = np.array([self.position, self.goal])
        if not self._image:
            return (self._obs_offset + self._obs_scale * places).astype(np.float32)
        image = np.zeros(self.observation_space.shape, np.uint8)
        for channel, column in enumerate(((places + 1) * 16).astype(int)):
            image[8:16, column : column + 4, channel] = 255
        return image

    def outcome(self, action):
        move = action - 1 if self._push is None else action[0] / self._push
        self.position = min(max(self.position + 0.25 * move, -1), 1)
        return -self._pay * abs(self.position - self.goal), False, self.t >= 12


class Lives(Toy):
    """Each frame shows its number. A life waits for FIRE, then lasts 7 frames that pay 1 each."""

    observation_space = Box(0, 255, (8, 8), np.uint8)

    def __init__(self):
        self.resets = 0

    def get_action_meanings(self):
        return ["NOOP", "FIRE"]

    def reset(self, *, seed=None, options=None):
        self.resets, self.lives, self.frames_left = self.resets + 1, 3, 0
        return super().reset(seed=seed)[0], {"lives": 3}

    def step(self, action):
        return *super().step(action)[:4], {"lives": self.lives}

    def observe(self):
        frame = np.zeros((8, 8), np.uint8)
        frame[0, 0], frame[1, self.t % 8] = self.t % 256, 255
        return frame

    def outcome(self, action):
        if not self.frames_left:
            self.frames_left = 7 * (action == 1)
            return 0.0, False, False
        self.frames_left -= 1
        self.lives -= not self.frames_left
        return 1.0, self.lives == 0, False


class Still(Toy):
    """Always shows the same image."""

    def __init__(self, image):
        self.image, self.observation_space = image, Box(0, 255, image.shape, np.uint8)

    def observe(self):
        return self.image

    def outcome(self, action):
        return 0.0, False, False


class Faulty(Endless):
    """Goes wrong at its third step. Its infos could not be batched, nor even pickled."""

    def __init__(self, fault=None, owner=None):
        self.fault = fault
        if fault == "constructor" and os.getpid() != owner:
            os._exit(3)

    def step(self, action):
        if self.t == 2 and self.fault == "exit":
            os._exit(7)
        if self.t == 2 and self.fault == "raise":
            raise ConnectionError("the rig is unplugged")
        return *super().step(action)[:4], {"callback": lambda: None}


class Sized(Toy):
    """Has a required argument, and one that gym.make has too."""

    def __init__(self, size, max_episode_steps=3, queue=()):
        self.observation_space = Box(0, 1, (size,))
        self.limit, self.queue = max_episode_steps, queue

    def observe(self):
        return np.zeros(self.observation_space.shape, np.float32)

    def outcome(self, action):
        return 1.0, False, self.t >= self.limit


class Bonus(gym.RewardWrapper):
    def __init__(self, env, bonus=1.0):
        super().__init__(env)
        self.bonus = bonus

    def reward(self, reward):
        return reward + self.bonus


def make_sized(size=2):
    return Sized(size)


def not_a_factory():
    return "CartPole-v1"


if "Sized-v1" not in gym.registry:
    gym.register("Sized-v1", Sized, max_episode_steps=5, kwargs={"size": 2})
