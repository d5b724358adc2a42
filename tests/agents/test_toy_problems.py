"""Every agent must find the known answers, through the whole command and a reloaded policy."""

import numpy as np
import pytest

import rlref
from tests.support import train

AGENTS = ["dqn", "double_dqn", "noisy_dqn", "c51", "qr_dqn", "rainbow", "ppo"]


def policy_after(tmp_path, agent, toy, gamma):
    words = (
        f"agent={agent} env=tests.toys:{toy} agent.gamma={gamma} agent.hidden=[16] env.num_envs=8"
    )
    words += " agent.optimizer=adam agent.lr=0.01 agent.lr_end_fraction=0 agent.batch_size=32"
    if agent == "ppo":
        words += " total_steps=2560 storage.rollout_steps=4 agent.epochs=4"
    else:
        words += " total_steps=3400 storage.warmup_steps=1000 storage.steps_per_update=8"
        words += " agent.target_every_steps=24" + " agent.atoms=21" * (agent in AGENTS[3:6])
    if agent in ("noisy_dqn", "rainbow"):  # the max over noisy values is biased upwards
        words += " agent.noise_sigma=0.02 agent.epsilon.start=1"
    return rlref.load_policy(train(tmp_path, words).run_dir)


@pytest.mark.parametrize("agent", AGENTS)
def test_a_time_limit_is_bootstrapped(tmp_path, agent):
    assert policy_after(tmp_path, agent, "Loop", 0.9).value(np.ones(1)) == pytest.approx(
        10, abs=0.7
    )


@pytest.mark.parametrize("agent", AGENTS)
def test_a_termination_is_not(tmp_path, agent):
    assert policy_after(tmp_path, agent, "OneShot", 0.9).value(np.ones(1)) == pytest.approx(
        1, abs=0.05
    )


@pytest.mark.parametrize("agent", AGENTS)
def test_a_later_larger_reward_wins(tmp_path, agent):
    policy = policy_after(tmp_path, agent, "Detour", 0.95)
    assert policy.act(np.zeros(1)) == 1
    assert policy.value(np.zeros(1)) == pytest.approx(9.5, abs=0.5)
