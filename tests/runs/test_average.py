"""`agent.average_lag`: the policy that is evaluated and saved is an average of the weights."""

import numpy as np
import pytest
import torch
from torch import nn

import rlref
from rlref.learning.averaging import WeightAverage
from rlref.networks.weights import weights_of
from tests.support import train, with_quick_defaults

RUNS = {
    "ppo": "agent=ppo env.num_envs=2 storage.rollout_steps=8",
    "dqn": "agent=dqn env.num_envs=2 storage.warmup_steps=16 agent.epsilon.end=1",
}


@pytest.mark.parametrize("lag", [0.02, 0.1, 0.5])
def test_the_mean_age_is_the_lag(lag):
    layer = nn.Linear(1, 1).requires_grad_(False)
    layer.averages = []
    average = WeightAverage(layer, lag)
    for step in range(1, 2001):
        layer.weight.fill_(step - 0.5)
        average.follow(step, updates=step)
    assert 2000 - average.network.weight.item() == pytest.approx(lag * 2000, rel=0.01)


def test_it_moves_only_after_an_update_and_shares_the_buffers():
    layer = nn.BatchNorm1d(1).requires_grad_(False)
    layer.averages = []
    average = WeightAverage(layer, lag=0.25)
    for step, updates, weight, expected in [
        (5, 0, 9, 1),
        (10, 1, 8, 8),
        (20, 2, 0, 1),
        (30, 2, 5, 1),
    ]:
        layer.weight.fill_(weight)
        average.follow(step, updates)
        assert average.network.weight.item() == expected  # (10 / 20)^3 of 8 is 1
    layer(torch.tensor([[1.0], [3.0]]))
    assert average.network.running_mean.item() == pytest.approx(0.2)


def weights(policy):
    return np.concatenate([x.detach().numpy().ravel() for x in policy.network.parameters()])


@pytest.mark.parametrize("agent", RUNS)
def test_the_saved_policy_is_the_average_of_an_unchanged_run(tmp_path, agent):
    words, seen = f"{RUNS[agent]} total_steps=64 log.every_steps=2", {}

    def note(progress):
        seen.setdefault(
            progress.metrics["train/updates"], (progress.step, weights(progress.policy))
        )

    plain = rlref.train(with_quick_defaults(f"{words} run_dir={tmp_path}/plain"), callback=note)
    steps, each = zip(*(seen[updates] for updates in seen if updates), strict=True)
    expected = np.average(each, axis=0, weights=np.diff([0, *steps]))  # a lag of a half is uniform
    averaged = train(tmp_path / "averaged", f"{words} agent.average_lag=0.5")
    assert weights(rlref.load_policy(averaged)) == pytest.approx(expected, abs=1e-5)
    assert weights(rlref.load_policy(plain)) != pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("agent", RUNS)
def test_a_resumed_average_is_exact(tmp_path, agent):
    words = f"{RUNS[agent]} agent.average_lag=0.3 agent.lr_end_fraction=1"
    train(tmp_path / "parts", f"{words} total_steps=32")
    runs = [train(tmp_path / name, f"{words} total_steps=64") for name in ("whole", "parts")]
    whole, parts = (weights_of(rlref.load_policy(run).network) for run in runs)
    assert all(np.array_equal(whole[name], parts[name]) for name in whole)
