import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlref.storage.samplers import PrioritizedSampler, SumTree, UniformSampler


def sampler_with(priorities, alpha=0.5, beta=(1.0, 1.0), capacity=500):
    sampler = PrioritizedSampler(capacity, alpha, beta, total_steps=1000)
    sampler.admit(range(len(priorities)))
    sampler.prioritize(np.arange(len(priorities)), np.array(priorities, np.float32))
    return sampler


def draw(sampler, steps, count=3000, step=0):
    drawn, weight = sampler.sample(steps, count, step, np.random.default_rng(0))
    return np.bincount(drawn - steps.start, minlength=len(steps)) / count, drawn, weight


def test_priorities_1_and_4():
    frequency, drawn, weight = draw(sampler_with([1, 4]), range(2))
    assert frequency == pytest.approx([1 / 3, 2 / 3], abs=1e-3)
    assert (set(weight[drawn == 0]), set(weight[drawn == 1])) == ({1}, {0.5})


@pytest.mark.parametrize(("step", "beta"), [(0, 0.4), (500, 0.7), (1000, 1), (2000, 1)])
def test_beta_anneals_over_the_whole_run(step, beta):
    sampler = sampler_with([1, 4], beta=(0.4, 1.0))
    assert draw(sampler, range(2), step=step)[2].min() == pytest.approx(0.5**beta)
    assert sampler.metrics(step) == {"train/beta": pytest.approx(beta)}


def test_alpha_0_is_uniform():
    frequency, _, weight = draw(sampler_with([0, 4, 900], alpha=0), range(3))
    assert frequency == pytest.approx([1 / 3] * 3, abs=1e-3) and (weight == 1).all()


def test_a_new_step_gets_the_largest_priority_with_alpha_applied_once():
    sampler = sampler_with([1, 16])
    sampler.admit(range(2, 3))
    assert draw(sampler, range(3))[0] == pytest.approx([1 / 9, 4 / 9, 4 / 9], abs=1e-3)


@pytest.mark.parametrize("newest", [0, 1e30])
def test_extreme_priorities_give_valid_steps_and_finite_weights(newest):
    _, drawn, weight = draw(sampler_with([0] * 99 + [newest], alpha=1), range(100))
    assert set(drawn) == ({99} if newest else set(range(100)))
    assert (weight == 1).all()


@pytest.mark.parametrize("prioritized", [False, True])
def test_only_the_steps_that_are_held_are_drawn_after_a_wrap(prioritized):
    sampler = PrioritizedSampler(8, 0.5, (1, 1), 1000) if prioritized else UniformSampler()
    sampler.admit(range(8))
    sampler.evict(range(6))
    sampler.admit(range(8, 11))
    assert draw(sampler, range(6, 11))[0] == pytest.approx([0.2] * 5, abs=0.03)


def test_a_part_filled_tree_gives_a_filled_slot_at_both_ends():
    tree = SumTree(500)
    tree.set(np.arange(50, 150), np.random.default_rng(0).random(100))
    assert tree.find(np.array([0, tree.total, 2 * tree.total])).tolist() == [50, 149, 149]


def test_a_huge_priority_leaves_no_rounding_error_behind():
    tree = SumTree(5000)
    tree.set(np.array([7, 4000]), np.array([1e-8, 1e30]))
    tree.set(np.array([4000]), 0.0)
    assert tree.total == 1e-8


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.sampled_from([1, 31, 32, 33, 1024, 1025, 40_000]), st.integers(0, 1000))
def test_the_tree_agrees_with_a_running_sum(size, seed):
    tree, plain, rng = SumTree(size), np.zeros(size), np.random.default_rng(seed)
    for _ in range(5):
        leaves = np.unique(rng.integers(size, size=40))
        plain[leaves] = rng.integers(5, size=len(leaves))  # whole numbers add up exactly
        tree.set(leaves, plain[leaves])
        assert tree.total == plain.sum()
        points = np.arange(0, plain.sum(), 0.5)
        assert np.array_equal(tree.find(points), plain.cumsum().searchsorted(points, "right"))
