import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rlref.storage.priorities import Priorities, SumTree


def with_priorities(values, alpha=0.5):
    priorities = Priorities(500, alpha)
    priorities.admit(range(len(values)))
    priorities.take(np.arange(len(values)), torch.tensor(values).float())
    priorities.settle()
    return priorities


def draw(priorities, size):
    drawn, weight = priorities.draw((np.arange(3000) + 0.5) / 3000, beta=1)
    return np.bincount(drawn, minlength=size) / 3000, drawn, weight


def test_priorities_1_and_4():
    frequency, drawn, weight = draw(with_priorities([1, 4]), 2)
    assert frequency == pytest.approx([1 / 3, 2 / 3], abs=1e-3)
    assert (set(weight[drawn == 0]), set(weight[drawn == 1])) == ({1}, {0.5})


def test_alpha_0_is_uniform():
    frequency, _, weight = draw(with_priorities([0, 4, 900], alpha=0), 3)
    assert frequency == pytest.approx([1 / 3] * 3, abs=1e-3) and (weight == 1).all()


def test_a_new_step_gets_the_largest_priority_with_alpha_applied_once():
    priorities = with_priorities([1, 16])
    priorities.admit(range(2, 3))
    assert draw(priorities, 3)[0] == pytest.approx([1 / 9, 4 / 9, 4 / 9], abs=1e-3)


@pytest.mark.parametrize("newest", [0, 1e30])
def test_extreme_priorities_give_valid_steps_and_finite_weights(newest):
    _, drawn, weight = draw(with_priorities([0] * 99 + [newest], alpha=1), 100)
    assert set(drawn) == ({99} if newest else set(range(100)))
    assert (weight == 1).all()


def test_only_the_steps_that_are_held_are_drawn_after_a_wrap():
    priorities = Priorities(8, 0.5)
    priorities.admit(range(8))
    priorities.evict(range(6))
    priorities.admit(range(8, 11))
    assert draw(priorities, 8)[0] == pytest.approx([0.2] * 3 + [0] * 3 + [0.2] * 2)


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
