import pytest
from gymnasium.spaces import Dict

import rlref
from tests.runs.harness import PPO, train
from tests.toys import Loop

PENDULUM = f"{PPO} env=pendulum agent.normalize_rewards=true"


def scale_of(run_dir):
    return float(rlref.load_policy(run_dir).network.reward_scale)


def test_ppo_goes_on_from_the_saved_reward_scale(tmp_path):
    train(tmp_path / "first", PENDULUM)
    train(tmp_path / "short", f"{PENDULUM} total_steps=50")
    train(tmp_path / "tuned", f"{PENDULUM} total_steps=50 init_from={tmp_path / 'first'}")
    assert scale_of(tmp_path / "short") < 0.7 * scale_of(tmp_path / "first")
    assert scale_of(tmp_path / "tuned") == pytest.approx(scale_of(tmp_path / "first"), rel=0.01)


def test_a_file_with_a_reward_scale_is_refused_where_rewards_are_not_scaled(tmp_path):
    train(tmp_path / "first", PENDULUM)
    words = f"{PENDULUM} agent.normalize_rewards=false init_from={tmp_path / 'first'}"
    with pytest.raises(rlref.RlrefError, match="normalize_rewards=True"):
        train(tmp_path / "tuned", words)


def test_the_policy_brings_its_network_whatever_the_recipe_has(tmp_path):
    words = "agent=ppo env=cartpole env.num_envs=1 storage.rollout_steps=8 total_steps=8"
    network = "agent.hidden=[5] agent.activation=elu agent.layer_norm=true agent.shared=true"
    first = train(tmp_path / "first", f"{words} {network}")
    tuned = train(tmp_path / "tuned", f"{words} init_from={first.run_dir}")
    assert tuned.summary["parameters"] == first.summary["parameters"]
    with pytest.raises(rlref.RlrefError, match="does not fit"):
        train(tmp_path / "other", f"{words} agent.hidden=[6] init_from={first.run_dir}")


class TwoParts(Loop):
    def __init__(self, second):
        self.observation_space = Dict(dict.fromkeys(("m", second), Loop.observation_space))

    def observe(self):
        return dict.fromkeys(self.observation_space, super().observe())


def test_a_policy_that_saw_other_keys_is_refused(tmp_path):
    words = f"{PPO} env={__name__}:TwoParts total_steps=50"
    first = train(tmp_path / "first", f"{words} env.kwargs.second=z")
    with pytest.raises(rlref.RlrefError, match=r"sees obs\.m, obs\.z, and this run obs\.a, obs\.m"):
        train(tmp_path / "tuned", f"{words} env.kwargs.second=a init_from={first.run_dir}")
