import numpy as np
import pytest
import torch

from rlref.maths.returns import ReturnStatistics, gae, n_step_return


def flags(*rows):
    return np.array(rows, bool)


@pytest.mark.parametrize(
    ("rewards", "terminated", "truncated", "expected"),
    [
        ([1, 10, 100], [0, 0, 0], [0, 0, 0], (31, 0.125, 2)),
        ([1000, 10000, 1], [0, 0, 0], [0, 1, 0], (6000, 0.25, 1)),
        ([1000, 10000, 1], [0, 1, 0], [0, 0, 0], (6000, 0, 1)),
        ([1000, 10000, 1], [0, 1, 0], [0, 1, 0], (6000, 0, 1)),
        ([7, 10, 100], [0, 1, 0], [1, 0, 0], (7, 0.5, 0)),
        ([7], [0], [0], (7, 0.5, 0)),
    ],
)
@pytest.mark.parametrize("kind", [np.asarray, torch.as_tensor])
def test_n_step_by_hand(rewards, terminated, truncated, expected, kind):
    windows = np.array([rewards], float), flags(terminated), flags(truncated)
    parts = n_step_return(*map(kind, windows), kind(0.5 ** np.arange(len(rewards) + 1)))
    assert tuple(np.asarray(part).item() for part in parts) == expected


@pytest.mark.parametrize(
    ("trace_decay", "terminates", "expected"),
    [(1, False, 4.355), (1, True, 0.71), (0.5, False, 1.86875), (0.5, True, 0.9575)],
)
@pytest.mark.parametrize("steps_after", [0, 2])
def test_gae_by_hand_and_an_ending_stops_the_trace(trace_decay, terminates, expected, steps_after):
    def column(*values, after):
        return torch.tensor([*values, *[after] * steps_after])[:, None]

    reward, value = column(1.0, 1, 1, after=1e6), column(2.0, 2, 2, after=-50)
    terminated = column(False, False, terminates, after=False)
    truncated = column(False, False, not terminates, after=False)
    next_value = column(2.0, 2, 5, after=-50)
    advantage = gae(reward, value, next_value, terminated, truncated, 0.9, trace_decay)
    assert advantage[0, 0].item() == pytest.approx(expected)


def test_gae_with_a_full_trace_is_the_n_step_return_less_the_value():
    rng = np.random.default_rng(0)
    reward, values = rng.normal(size=(6, 50)), rng.normal(size=(7, 50))
    terminated, truncated = rng.random((2, 6, 50)) < 0.15
    advantage = gae(
        *map(torch.tensor, (reward, values[:-1], values[1:], terminated, truncated)), 0.9, 1
    )
    total, discount, last = n_step_return(reward.T, terminated.T, truncated.T, 0.9 ** np.arange(7))
    expected = total + discount * values[last + 1, np.arange(50)] - values[0]
    assert advantage[0].numpy() == pytest.approx(expected, abs=1e-5)


def statistics_of(rewards, terminated, gamma):
    statistics = ReturnStatistics(1, gamma)
    ends = flags(*terminated)[:, None]
    statistics.add(np.array(rewards, float)[:, None], ends, np.zeros_like(ends))
    return statistics


def test_reward_scale_is_the_root_mean_square_of_running_returns():
    statistics = statistics_of([2, 2, 2], [0, 1, 0], gamma=0.5)
    assert statistics.scale == pytest.approx(np.sqrt((4 + 9 + 4) / 3))


def test_reward_scale_survives_constant_absent_and_rare_rewards():
    assert statistics_of([3] * 4, [1] * 4, 0.9).scale == 3
    assert statistics_of([0] * 4, [1] * 4, 0.9).scale == 1
    assert statistics_of([0] * 9999 + [-5], [1] * 10000, 0.9).scale == 0.5


@pytest.mark.parametrize("reward", [1, -0.001, 1e6])
def test_return_bounds_hold_the_value_of_an_endless_reward(reward):
    low, high = statistics_of([reward] * 100, [0] * 100, 0.9).return_bounds()
    assert low < 10 * reward < high
    assert high - low < 15 * abs(reward)
