import copy
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlref.formats import trainer_state
from rlref.learning.graph import CPU, Runtime
from rlref.storage.rollout import RolloutStorage
from rlref.storage.settings import RolloutSettings
from tests.storage.streams import (
    ACTIONS,
    EVENTS,
    Stream,
    array_bytes,
    assert_shows,
    joined,
    run_with,
)
from tests.support import settings_of


def rollout_for(stream, rollout_steps, on_device=False):
    run = run_with(RolloutSettings(rollout_steps=rollout_steps, on_device=on_device), stream)
    return RolloutStorage(run, stream.observations, ACTIONS, None, Runtime(CPU))


def assert_holds(rollout, steps):
    for name, wanted in list(joined(steps)._asdict().items())[:-1]:
        found = getattr(rollout, name)
        assert np.array_equal(found[:, 0] if name == "action" else found, wanted), name


def test_it_flushes_every_t_steps_though_no_episode_ends():
    stream, began_at, sizes = Stream(2), [], set()
    storage = rollout_for(stream, 8)
    for step in range(2, 161, 2):
        storage.add(stream.step(), {"value": np.zeros(2)})
        began_at += [rollout.step for _ in range(2) for rollout in storage.due(step)]
        sizes.add(array_bytes(storage))
    assert began_at == list(range(0, 160, 16))
    assert len(sizes) == 1
    run = settings_of("agent=ppo env.num_envs=2 storage.rollout_steps=8")
    assert storage.nbytes == RolloutStorage.plan(run, stream.observations, ACTIONS, None).nbytes


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    num_envs=st.integers(1, 3),
    stack=st.sampled_from([0, 2]),
    length=st.integers(1, 6),
    places=st.lists(st.sampled_from([False, True]), min_size=1, max_size=3),
    script=st.lists(
        st.tuples(st.sampled_from([*EVENTS]), st.sampled_from(["on", "on", "restore", "cut"])),
        min_size=6,
        max_size=25,
    ),
)
def test_each_rollout_is_the_next_piece_of_the_list(num_envs, stack, length, places, script):
    stream, flushes, places = Stream(num_envs, stack), 0, itertools.cycle(places)
    storage, size = rollout_for(stream, length, next(places)), length * num_envs
    for event, interruption in script:
        assert_shows(storage, stream)
        numbers = len(stream.steps) + np.arange(num_envs)
        storage.add(stream.step(event, *["on"] * (num_envs - 1)), {"number": numbers})
        for rollout in storage.due(len(stream.steps)):
            assert rollout.step == flushes * size
            assert_holds(rollout, stream.steps[rollout.step :])
            assert rollout.number.tolist() == list(range(rollout.step, rollout.step + size))
            flushes += 1
        if interruption != "on":
            state = copy.deepcopy(storage.state_dict())
            storage = rollout_for(stream, length, next(places))
            storage.load_state_dict(state)
        if interruption == "cut":
            storage.cut()
            stream.restart()
    assert flushes == len(script) // length


@pytest.mark.parametrize("device", [False, True])
def test_it_takes_up_a_rollout_of_format_1(device):
    stream = Stream(2, stack=4)
    rows = [stream.step("on", event) for event in ["on"] * 5 + ["cut", "on", "end"]][4:]
    names = rows[0]._fields[:-1]
    columns = {name: np.array([getattr(row, name) for row in rows]) for name in names}
    storage = rollout_for(stream, 5, device)
    storage.load_state_dict({"filled": 4} | trainer_state._rollout_with_frames(columns, 4))
    storage.add(stream.step(), {})
    [rollout] = storage.due(10)
    assert_holds(rollout, stream.steps[8:])


def test_observations_are_put_together_only_when_read_and_set_fields_reach_the_minibatches():
    stream = Stream(2, stack=4)
    storage = rollout_for(stream, 3)
    for event in ("on", "cut", "on"):
        storage.add(stream.step("on", event), {"number": len(stream.steps) + np.array([-2, -1])})
    [rollout] = storage.due(6)
    rollout.doubled, rollout.share = 2 * rollout.number.numpy(), 0.5
    for batch in rollout.minibatches(4):
        assert not {"obs", "next_obs"} & {*vars(batch), *vars(rollout)}
        assert_holds(batch, [stream.steps[number] for number in batch.number])
        assert batch.doubled.equal(2 * batch.number) and batch.share == 0.5
    rollout.obs = rollout.obs * 0
    assert not next(rollout.minibatches(4)).obs.any()
