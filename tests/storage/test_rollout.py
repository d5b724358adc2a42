import copy

import numpy as np
from gymnasium.spaces import Discrete
from hypothesis import given, settings
from hypothesis import strategies as st

from rlref.spaces import Actions
from rlref.storage.rollout import RolloutStorage
from tests.storage.streams import EVENTS, Stream, array_bytes

ACTIONS = Actions(Discrete(18))


def rollout_for(stream, rollout_steps):
    return RolloutStorage(rollout_steps, stream.num_envs, stream.observations, ACTIONS)


def test_it_flushes_every_t_steps_though_no_episode_ends():
    stream, began_at, sizes = Stream(2), [], set()
    storage = rollout_for(stream, 8)
    for step in range(2, 161, 2):
        storage.add(stream.step(), {"value": np.zeros(2)})
        began_at += [rollout.step for _ in range(2) for rollout in storage.due(step)]
        sizes.add(array_bytes(storage))
    assert began_at == list(range(0, 160, 16))
    assert len(sizes) == 1
    assert storage.nbytes == RolloutStorage.planned_bytes(16, stream.observations, ACTIONS)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    num_envs=st.integers(1, 3),
    stack=st.sampled_from([0, 2]),
    length=st.integers(1, 6),
    script=st.lists(
        st.tuples(st.sampled_from([*EVENTS]), st.sampled_from(["on", "on", "restore", "cut"])),
        min_size=6,
        max_size=25,
    ),
)
def test_each_rollout_is_the_next_piece_of_the_list(num_envs, stack, length, script):
    stream, flushes = Stream(num_envs, stack), 0
    storage, size = rollout_for(stream, length), length * num_envs
    for event, interruption in script:
        numbers = len(stream.steps) + np.arange(num_envs)
        storage.add(stream.step(event, *["on"] * (num_envs - 1)), {"number": numbers})
        for rollout in storage.due(len(stream.steps)):
            assert rollout.step == flushes * size
            piece = zip(*stream.steps[rollout.step :], strict=True)
            for found, wanted in zip(rollout.transitions, piece, strict=True):
                assert np.array_equal(found.reshape(size, *found.shape[2:]), wanted)
            assert (rollout.extras["number"].ravel() == rollout.step + np.arange(size)).all()
            flushes += 1
        if interruption != "on":
            state, storage = copy.deepcopy(storage.state_dict()), rollout_for(stream, length)
            storage.load_state_dict(state)
        if interruption == "cut":
            storage.cut()
            stream.restart()
    assert flushes == len(script) // length
