"""Acting on raw observations, one at a time or in a batch."""

import subprocess
import sys

import numpy as np
import pytest
from gymnasium.vector.utils import concatenate, create_empty_array

import rlref
from rlref.errors import RlrefError
from tests.policy.support import cue, observations_of, random_policy, saved
from tests.support import ROOT


@pytest.mark.parametrize(
    ("agent", "shows", "takes"),
    [
        ("dqn", "discrete", "offset"),
        ("rainbow", "channels_last", "discrete"),
        ("ppo", "nested", "multi_discrete"),
        ("ppo", "scalar", "scalar_box"),
        ("ppo", "multi_discrete", "multi_binary"),
        ("ppo", "image_in_dict", "box"),
    ],
)
def test_a_batch_gives_what_each_observation_gives_alone(agent, shows, takes, tmp_path):
    policy = rlref.load_policy(saved(random_policy(f"agent={agent} {cue(shows, takes)}"), tmp_path))
    each, space = observations_of(policy, 6), policy.observation_space
    actions, values = [policy.act(obs) for obs in each], [policy.value(obs) for obs in each]
    assert all(map(policy.action_space.contains, actions))
    assert len(set(values)) > 1 and type(values[0]) is float
    for batch in (each, concatenate(space, each, create_empty_array(space, 6))):
        assert policy.act(batch).shape == (6, *policy.action_space.shape)
        np.testing.assert_allclose(policy.act(batch), actions, atol=1e-5)
        np.testing.assert_allclose(policy.value(batch), values, atol=1e-5)
    assert policy.act(each[:1]).shape == (1, *policy.action_space.shape)


@pytest.mark.parametrize(("agent", "share"), [("ppo", 1 / 3), ("dqn", 0.95 + 0.05 / 3)])
def test_sampling(agent, share):
    policy = random_policy(f"agent={agent} {cue(takes='offset')}", spread=0)
    policy.rng, batch = np.random.default_rng(0), np.zeros((3000, 2))
    assert set(policy.act(batch)) == {-1}
    sampled = policy.act(batch, deterministic=False)
    assert set(sampled) == {-1, 0, 1}
    assert (sampled == -1).mean() == pytest.approx(share, abs=0.02)


@pytest.mark.parametrize(
    ("shows", "obs", "words"),
    [
        ("vector", np.zeros(3), r"got \(3,\)"),
        ("vector", (np.zeros(2), {}), r"reset\(\) returns \(obs, info\)"),
        ("vector", np.array([0, np.nan]), "NaN"),
        ("discrete", None, "got NoneType"),
        ("nested", {"z": np.zeros(1)}, "got dict"),
        ("nested", {"z": np.zeros((2, 1)), "a": ([0], {"cue": [[0]]})}, "or a batch"),
        ("channels_last", np.zeros((20, 100, 3), np.uint8), "make_env"),
        ("grey", np.full((1, 10, 14), 0.5), "0 to 255"),
    ],
)
def test_a_wrong_observation_is_explained(shows, obs, words):
    with pytest.raises(RlrefError, match=words):
        random_policy(cue(shows)).act(obs)


def test_using_a_policy_imports_neither_hydra_nor_wandb(tmp_path):
    path = saved(random_policy("agent=ppo env=cartpole"), tmp_path)
    script = (
        f"import sys, rlref; policy = rlref.load_policy({str(path)!r})\n"
        "assert policy.act(policy.make_env().reset()[0]) in (0, 1)\n"
        "print(sorted({'hydra', 'omegaconf', 'wandb', 'torch'} & set(sys.modules)))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert output.strip() == "['torch']"
