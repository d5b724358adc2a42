"""Values worked out by hand, on real envs where the env's conventions matter."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from rlref.envs.make import EnvMaker
from rlref.envs.simulators import InProcess
from rlref.envs.vector import Envs
from rlref.errors import RlrefError
from rlref.runs.checkpoints import Checkpoints
from rlref.settings.env import EnvSettings
from rlref.spaces import Actions
from tests.storage.streams import (
    Stream,
    array_bytes,
    assert_equals_the_list,
    due,
    everything_in,
    layout_for,
    replay_for,
)
from tests.toys import Counter

both_stores = pytest.mark.parametrize("compress", [False, True])
both_places = pytest.mark.parametrize("on_device", [False, True])


def counters(lengths, stack=0, **kwargs):
    settings = EnvSettings(suite="pixels" if stack else "vector", frame_stack=max(stack, 1))
    maker = EnvMaker(settings)
    made = [maker.wrap(Counter(i, n, image=stack > 0, **kwargs)) for i, n in enumerate(lengths)]
    envs = Envs(InProcess(made, maker), settings, seed=0)
    envs.start()
    return envs


def step(envs, replay):
    acted_on = envs.obs.copy()
    envs.send(np.zeros(envs.num_envs, np.int64))
    replay.add(envs.recv()[0], {})
    return acted_on


def after(steps, envs, **options):
    replay = replay_for(envs, **{"capacity": 100} | options)
    for _ in range(steps):
        step(envs, replay)
    return everything_in(replay)


def test_no_transition_crosses_a_reset():
    batch = after(15, counters([3, 5]))
    assert len(batch.obs) == 30
    assert (batch.next_obs - batch.obs == [0, 0, 1]).all()
    assert (batch.discount == 0).sum() == 5 + 3


@both_stores
def test_the_successor_of_a_truncated_episodes_last_step_is_its_own(compress):
    batch = after(7, counters([5], stack=4, truncate=True), compress=compress)
    episode, steps = batch.obs[0, -1, 0, 1], (slice(None), 0, 2)
    assert batch.next_obs[4][steps].tolist() == [2, 3, 4, 5]
    assert (batch.next_obs[4, :, 0, 1] == episode).all()
    assert batch.discount[4] == 0.5
    assert batch.obs[5, -1, 0, 1:3].tolist() == [episode + 1, 0]


@both_places
@pytest.mark.parametrize(("truncate", "discount"), [(True, 0.25), (False, 0)])
def test_n_step_returns(truncate, discount, on_device):
    batch = after(8, counters([5], truncate=truncate), n_step=3, on_device=on_device)
    assert (batch.reward[0], batch.next_obs[0, 2], batch.discount[0]) == (31, 3, 0.125)
    assert (batch.reward[3], batch.next_obs[3, 2], batch.discount[3]) == (6000, 5, discount)


@both_stores
@pytest.mark.parametrize("lengths", [[5], [3, 5, 7]])
def test_at_the_rings_edge_each_stack_is_the_one_acted_on(lengths, compress):
    envs, acted_on = counters(lengths, stack=4), []
    replay = replay_for(envs, capacity=16, n_step=3, compress=compress)
    for count in range(1, 41):
        acted_on += list(step(envs, replay))
        assert len(replay) == min(16, len(acted_on))
        if count >= 3:
            assert np.array_equal(everything_in(replay).obs, acted_on[-16 : -2 * len(lengths)])


def test_a_lost_life_ends_the_return_but_not_the_stack():
    stream = Stream(stack=4)
    replay = replay_for(stream, capacity=16, n_step=2)
    for event in ("on", "on", "on", "life", "on", "on"):
        replay.add(stream.step(event), {})
    batch = everything_in(replay)
    assert batch.discount.tolist() == [0.25, 0.25, 0, 0, 0.25]
    assert np.array_equal(batch.obs[4], batch.next_obs[3])


def test_a_cut_truncates_the_returns_that_were_still_open():
    envs = counters([5])
    replay = replay_for(envs, capacity=16, n_step=3)
    for _ in range(2):
        step(envs, replay)
    replay.cut()
    envs.start()
    for _ in range(3):
        step(envs, replay)
    batch = everything_in(replay)
    assert batch.reward.tolist() == [6, 10, 31]
    assert batch.discount.tolist() == [0.25, 0.5, 0.125]
    assert batch.next_obs[:, 2].tolist() == [2, 2, 3]


@pytest.mark.parametrize("num_envs", [1, 4])
@pytest.mark.parametrize(
    ("warmup", "period", "updates"), [(0, 10, 102), (500, 10, 52), (1000, 0.1, 200)]
)
def test_updates_fall_due_by_steps_whatever_the_number_of_envs(num_envs, warmup, period, updates):
    stream, due_at = Stream(num_envs), []
    replay = replay_for(stream, capacity=50, warmup_steps=warmup, steps_per_update=period)
    for steps in range(num_envs, 1021, num_envs):
        replay.add(stream.step(), {})
        due_at += [batch.step for batch in replay.due(steps)]
    assert due_at == [warmup + (n * round(10 * period)) // 10 for n in range(1, updates + 1)]


@both_stores
def test_the_bytes_that_it_reports_are_the_bytes_that_it_has(compress):
    stream, options = Stream(2, stack=4), {"compress": compress, "prioritized": True}
    replay = replay_for(stream, capacity=1000, max_bytes=400_000, probed=300, **options)
    for _ in range(600):
        replay.add(stream.step(), {})
    assert 0.95 * 400_000 < replay.nbytes <= array_bytes(replay) + 1000 <= 401_000


@both_stores
def test_at_the_bound_the_oldest_go_with_one_warning(compress, caplog):
    stream = Stream(2, stack=4)
    replay = replay_for(stream, capacity=5000, max_bytes=300_000, compress=compress, probed=100)
    for _ in range(600):
        replay.add(stream.step(), {})
    [warning] = caplog.messages
    assert "storage.max_bytes (300.0 kB)" in warning and "of 5,000 steps" in warning
    assert 200 < replay.metrics()["storage/steps"] == len(replay) < 300_000 / 768
    assert_equals_the_list(replay, stream, 1)


def test_the_default_bound_gives_way_when_frames_outgrow_the_probe(caplog):
    stream = Stream(stack=4, noise=0.02)
    replay = replay_for(stream, capacity=1000, compress=True, probed=40)
    bound = layout_for(stream, 40, capacity=1000, compress=True).max_bytes
    sizes = []
    for stream.noise in (0.02, 1.0, 0.02):
        for _ in range(1200):
            replay.add(stream.step(), {})
        sizes.append(len(replay))
        assert replay.nbytes <= bound
        assert_equals_the_list(replay, stream, 1)
    assert sizes[0] == sizes[2] == 1000 and sizes[1] < 300
    assert len(caplog.messages) == 1


@both_stores
def test_frames_of_noise_fill_the_capacity_under_the_default_bound(compress, caplog):
    stream = Stream(2, stack=4)
    replay = replay_for(stream, capacity=1000, compress=compress)
    for count in range(800):
        replay.add(stream.step("cut" if count % 20 == 0 else "on", "on"), {})
    assert (len(replay), caplog.messages) == (1000, [])


def test_a_generous_bound_is_not_taken_up():
    stream = Stream(stack=4, noise=0.3)
    replay = replay_for(stream, capacity=200, compress=True, max_bytes=10**13)
    sizes = []
    for _ in range(3000):
        replay.add(stream.step(), {})
        sizes.append(replay.nbytes)
    assert sizes[-1] <= sizes[400] + 16_384 < 200 * 768
    assert array_bytes(replay) < 3 * 200 * 768


@both_stores
def test_it_comes_back_from_a_checkpoint_file(compress, tmp_path):
    stream, options = Stream(2, stack=4), {"capacity": 51, "n_step": 2, "prioritized": True}
    original, restored = (replay_for(stream, compress=compress, **options) for _ in range(2))
    for count in range(100):
        original.add(stream.step("on", "end" if count % 3 == 0 else "on"), {})
    Checkpoints(tmp_path, 1).save(200, original.state_dict(), {})
    with Checkpoints(tmp_path, 1).latest() as state:
        restored.load_state_dict(state)
    for _ in range(10):
        restored.add(stream.step(), {})
    assert len(restored) == 51
    assert_equals_the_list(restored, stream, 2)


@both_places
def test_priorities_1_and_4_are_drawn_1_to_2_and_weighted_2_to_1(on_device):
    stream = Stream(2)
    options = {"prioritized": True, "alpha": 0.5, "beta_start": 1, "on_device": on_device}
    replay = replay_for(stream, batch_size=300, capacity=500, steps_per_update=1, **options)
    replay.add(stream.step(), {})

    def is_second(samples):
        return (samples.obs == stream.steps[1].obs).all(axis=1)

    due(replay, 1, lambda samples: np.where(is_second(samples), 4, 1).astype(np.float32))
    [samples] = due(replay, 2)
    second, weight = is_second(samples), samples.weight
    assert second.sum() == 200
    assert (weight == np.where(second, 0.5, 1)).all()
    replay.add(stream.step(), {})  # a new step gets the largest priority, with alpha applied once
    assert replay.state_dict()["sampler"]["leaves"][:5].tolist() == [1, 2, 2, 2, 0]


@pytest.mark.parametrize("priority", [0, 1e30, np.inf, np.nan])
def test_no_priority_makes_the_device_pick_an_empty_slot(priority):
    stream = Stream(4)
    replay = replay_for(stream, capacity=500, prioritized=True, alpha=1, on_device=True)
    for step in (4, 8, 12):
        replay.add(stream.step(), {})
        assert replay._draw(step)[0].max() < step
        [batch] = due(replay, step, lambda samples: np.full(8, priority, np.float32))
        assert (batch.weight > 0).all() and (batch.weight <= 1).all()


@pytest.mark.parametrize(("step", "beta"), [(0, 0.4), (500, 0.7), (1000, 1), (2000, 1)])
def test_beta_anneals_over_the_whole_run(step, beta):
    stream = Stream(2)
    replay = replay_for(stream, capacity=8, prioritized=True, alpha=1, beta_start=0.4)
    replay.add(stream.step(), {})
    replay._priorities.take(np.arange(2), torch.tensor([1.0, 2.0]))
    replay._priorities.settle()
    assert replay._draw(step)[1].min() == pytest.approx(0.5**beta)
    assert replay.metrics()["train/beta"] == pytest.approx(0.4 + 0.6 * 2 / 1000)


def test_a_batch_that_comes_back_without_priorities_is_refused():
    stream = Stream()
    replay = replay_for(stream, capacity=8, prioritized=True)
    replay.add(stream.step(), {})
    with pytest.raises(RlrefError, match="needs an objective whose Loss has priorities"):
        list(replay.due(1))


@both_places
def test_box_actions_and_extras_keep_their_types_and_values_through_a_checkpoint(on_device):
    stream, actions = Stream(2), Actions(Box(-1, 1, (2,)))
    replay, restored = (
        replay_for(stream, capacity=5, actions=actions, on_device=on_device) for _ in range(2)
    )
    for count in range(4):
        action = np.float32([[0.7, count], [-0.7, count]])
        replay.add(stream.step()._replace(action=action), {"note": action[:, 1:] > 2})
    restored.load_state_dict(replay.state_dict())
    for each in (replay, restored):
        batch = each.batch_of(np.array([5, 6]) % 5, np.ones(2, np.float32))
        assert np.array_equal(batch.action, np.float32([[-0.7, 2], [0.7, 3]]))
        assert batch.note.tolist() == [[False], [True]]
