"""Streams of transitions to feed a storage, and the plain list to compare it with."""

from collections import namedtuple

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from rlref.core import Transition
from rlref.learning.graph import CPU, Runtime
from rlref.settings.agent import AgentSettings
from rlref.settings.env import EnvSettings
from rlref.settings.schema import Settings
from rlref.spaces import Actions, Observations
from rlref.storage.compressed_frames import compress
from rlref.storage.layout import plan_replay
from rlref.storage.replay import Replay
from rlref.storage.settings import ReplaySettings

GAMMA = 0.5
ACTIONS = Actions(Discrete(18))
Samples = namedtuple("Samples", "obs action reward discount next_obs weight")
# What can happen at a step: (terminated, truncated, reset).
EVENTS = {
    "on": (False, False, False),
    "life": (True, False, False),
    "end": (True, False, True),
    "cut": (False, True, True),
    "end at the limit": (True, True, True),
}


def joined(steps):
    """Single steps as one transition, with a row for each."""
    return Transition(*map(np.array, zip(*(step[:-1] for step in steps), strict=True)))


class Stream:
    """N envs with random frames, whose endings the caller dictates. Keeps every step in `steps`.

    A `stack` of 0 gives vectors. `noise` is the share of a frame that cannot be compressed.
    """

    def __init__(self, num_envs=1, stack=0, channels=1, noise=1.0, repeat_first=False, seed=0):
        self.num_envs, self.noise, self._repeat_first = num_envs, noise, repeat_first
        space = Box(0, 255, (stack * channels, 24, 32), np.uint8) if stack else Box(-9, 9, (3,))
        self.observations = Observations(space, stack)
        self._rng = np.random.default_rng(seed)
        self.steps = []
        self._obs = [self._first() for _ in range(num_envs)]

    def frame(self):
        frame = np.zeros(self.observations.frame_shape, self.observations.dtype)
        if self._rng.random() > 0.1:  # a black screen must not be mistaken for padding
            count = max(3, int(self.noise * frame.size))
            frame.reshape(-1)[:count] = self._rng.integers(256, size=count)
        return frame

    def _first(self):
        frame = self.frame()
        padding = frame if self._repeat_first else np.zeros_like(frame)
        return np.concatenate([padding] * (self.observations.stack - 1) + [frame])

    def step(self, *events):
        for env, event in enumerate(events or ["on"] * self.num_envs):
            obs, frame = self._obs[env], self.frame()
            next_obs = np.concatenate([obs[len(frame) :], frame])
            action, reward = self._rng.integers(18), float(self._rng.integers(-8, 9))
            self.steps.append(Transition(obs, action, reward, next_obs, *EVENTS[event]))
            self._obs[env] = self._first() if self.steps[-1].reset else next_obs
        return joined(self.steps[-self.num_envs :])

    def restart(self):
        """As after a resume that could not restore the envs."""
        newest = self.steps[-self.num_envs :]
        self.steps[-self.num_envs :] = [s._replace(truncated=True, reset=True) for s in newest]
        self._obs = [self._first() for _ in range(self.num_envs)]

    def item(self, number, n_step):
        """(obs, action, reward, discount, next_obs) of a step, worked out the slow way."""
        reward, discount = 0.0, 1.0
        for offset in range(n_step):
            step = self.steps[number + offset * self.num_envs]
            reward, discount = reward + discount * step.reward, discount * GAMMA
            if step.terminated or step.truncated:
                break
        first = self.steps[number]
        return first.obs, first.action, reward, discount * (not step.terminated), step.next_obs


def compressed_noise_bytes(observations):
    noise = np.random.default_rng(0).integers(256, size=observations.frame_bytes)
    return len(compress(noise.astype(np.uint8)))


def layout_for(source, probed=None, **settings):
    probed = probed or compressed_noise_bytes(source.observations)
    sizes = source.observations, ACTIONS, source.num_envs
    return plan_replay(ReplaySettings(**settings), *sizes, probed)


def run_with(storage, source, batch_size=8):
    agent = AgentSettings(batch_size=batch_size, gamma=GAMMA)
    return Settings(agent, storage, EnvSettings(num_envs=source.num_envs), total_steps=1000)


def replay_for(source, batch_size=8, probed=None, actions=ACTIONS, **changes):
    """A replay for a `Stream` or an `Envs`."""
    changes = {"warmup_steps": 0, "steps_per_update": source.num_envs} | changes
    run = run_with(ReplaySettings(**changes), source, batch_size)
    probed = probed or compressed_noise_bytes(source.observations)
    return Replay(run, source.observations, actions, probed, Runtime(CPU))


def as_arrays(batch):
    return Samples(*(getattr(batch, name).numpy().copy() for name in Samples._fields))


def due(replay, step, priorities=lambda samples: None):
    """What falls due, as arrays. Each batch is given the priorities that the function has."""
    found = []
    for batch in replay.due(step):
        found.append(as_arrays(batch))
        batch.priorities = priorities(found[-1])
    return found


def everything_in(replay):
    slots = np.array(replay.ready, np.int64) % replay._layout.capacity
    return as_arrays(replay.batch_of(slots, np.ones(len(slots), np.float32)))


def assert_equals_the_list(replay, stream, n_step):
    if replay.ready:
        expected = zip(*(stream.item(number, n_step) for number in replay.ready), strict=True)
        for found, wanted in zip(everything_in(replay)[:5], expected, strict=True):
            assert np.array_equal(found, np.array(wanted))


def array_bytes(thing, seen=None):
    """The bytes of all the arrays that an object owns, found without asking it."""
    seen = set() if seen is None else seen
    if id(thing) in seen:
        return 0
    seen.add(id(thing))
    if isinstance(thing, np.ndarray):
        return thing.nbytes if thing.base is None else 0
    if isinstance(thing, torch.Tensor):
        return thing.nbytes
    if type(thing).__module__.startswith("rlref.") and hasattr(thing, "__dict__"):
        thing = vars(thing)
    parts = thing.values() if isinstance(thing, dict) else thing
    is_container = isinstance(thing, dict | list | tuple)
    return sum(array_bytes(part, seen) for part in parts) if is_container else 0


def assert_shows(storage, stream, columns=slice(None)):
    """What the storage gives the agent to act on is what the envs show."""
    obs = np.array(stream._obs)[columns]
    assert np.array_equal(storage.view(obs, columns), obs)
