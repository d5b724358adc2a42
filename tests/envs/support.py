"""The env stack by itself, with no agent."""

import numpy as np

from rlref.envs.check import Trial
from rlref.envs.make import EnvMaker
from rlref.envs.vector import Envs, make_simulator
from rlref.settings.env import EnvSettings

ATARI = {
    "suite": "atari", "frame_skip": 4, "max_pool": True, "fire_on_start": True, "grayscale": True,
    "image_size": 84, "frame_stack": 4, "clip_rewards": True, "episodic_life": True,
}  # fmt: skip


def maker_of(factory=None, **settings):
    return EnvMaker(EnvSettings(**{"suite": "vector"} | settings), factory)


def check_env(maker, budget):
    return Trial(maker, budget).check()[0]


def started(factory=None, num_envs=1, seed=0, **settings):
    maker = maker_of(factory, **settings)
    envs = Envs(make_simulator(maker, num_envs), maker.settings, seed)
    envs.start()
    return envs


def step(envs, action=0):
    envs.send(np.broadcast_to(action, (envs.num_envs, *envs.actions.shape)).copy())
    transition, episodes = envs.recv()
    return transition, [(game.env, game.score, game.length) for game in episodes]


def one_by_one(envs):
    """A factory that hands out these envs in order."""
    remaining = iter(envs)
    return lambda: next(remaining)
