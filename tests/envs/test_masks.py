"""An illegal action is never played, and never valued."""

import math

import numpy as np
import onnxruntime
import pytest
import torch

import rlref
from rlref import RlrefError
from rlref.core import Batch
from rlref.policy.export import export_onnx
from tests.agents.parts import trainer_for
from tests.runs import harness
from tests.runs.harness import REPLAY, ROLLOUT
from tests.support import settings_of, train

STRICT = "env=gym env.id=tests.envs.real_world:Strict total_steps=200 eval.epsilon=0.5"
LURE = "env=gym env.id=tests.envs.real_world:Lure agent.gamma=0.9"
PPO, DQN = f"agent=ppo {ROLLOUT} {STRICT}", f"agent=dqn {REPLAY} {STRICT}"
PIXELS = "env.kwargs.image=true env.frame_stack=2 agent.torso=[[2,3,2]]"
RUNS = {
    "ppo": PPO,
    "ppo-multi-method": f"{PPO} env.kwargs.multi=true env.kwargs.source=method",
    "ppo-recurrent-obs": f"{PPO} agent.recurrent=true env.kwargs.source=obs",
    "ppo-pixels-device": f"{PPO} {PIXELS} storage.on_device=true",
    "ppo-workers-skip": f"{PPO} env.workers=true env.frame_skip=3 env.noop_max=3",
    "pqn-dropped-key": f"agent=pqn {ROLLOUT} {STRICT} env.kwargs.source=obs env.obs_keys=[x]",
    "dqn-stacked": f"{DQN} env.kwargs.source=obs env.frame_stack=3",
    "rainbow-pixels": f"agent=rainbow {REPLAY} {STRICT} {PIXELS}",
    "iqn-munchausen-device": f"{DQN} agent.head=implicit agent.munchausen=true agent.atoms=4 "
    "storage.on_device=true",
}


@pytest.mark.parametrize("words", RUNS.values(), ids=RUNS)
def test_an_env_that_raises_on_illegal_actions_trains_and_resumes(words, tmp_path, caplog):
    harness.train(tmp_path / "whole", words)
    assert "with action masks" in caplog.text
    harness.stop_at(74, tmp_path / "cut", words)
    harness.resume(tmp_path / "cut")
    harness.assert_same_run(tmp_path / "whole", tmp_path / "cut")
    assert "eagerly" not in caplog.text
    scores = rlref.evaluate(
        [f"checkpoint={tmp_path / 'cut'}", "deterministic=false", "epsilon=0.5"]
    )
    assert len(scores["returns"]) == 10


def test_without_its_mask_that_env_does_raise(tmp_path):
    with pytest.raises(AssertionError, match="illegal action"):
        train(tmp_path, f"{PPO} env.action_mask=false")


@pytest.mark.parametrize(
    "switches", ["", "agent.double=true", "agent.munchausen=true agent.munchausen_tau=1"]
)
def test_a_target_values_the_best_legal_action(switches):
    trainer = trainer_for(f"agent=dqn {LURE} {switches}")
    network, objective = trainer.agent.network, trainer.agent.make_objective()
    for body in (network.body, objective.target):
        body.outputs[0].weight.data.zero_()
        body.outputs[0].bias.data = torch.tensor([2.0, 10.0])
    obs = torch.tensor([[1.0, 1, 0], [1.0, 0, 1]])
    batch = Batch(obs=obs, next_obs=obs.flip(0), action=torch.tensor([0, 1]), reward=torch.zeros(2))
    assert objective.successor(batch)[:, 0].tolist() == [10, 2]
    assert objective.reward(batch)[:, 0].tolist() == [0, 0]  # the only legal action is certain


@pytest.mark.parametrize("place", ["false", "true"])
def test_the_successor_keeps_its_mask_after_n_steps_and_a_cut(place):
    words = "storage.n_step=3 storage.warmup_steps=1000 env.num_envs=2"
    trainer = trainer_for(f"agent=dqn {LURE} {words} storage.on_device={place}")
    list(trainer.run(60))
    steps = np.array(trainer.storage.ready)
    batch = trainer.storage.batch_of(steps, np.ones(len(steps), np.float32))
    bootstrapped = batch.next_obs[batch.discount > 0]
    assert len(bootstrapped) > 5
    assert (bootstrapped.numpy() == [1, 1, 0]).all()


def test_pqn_bootstraps_from_the_legal_action():
    network = trainer_for(f"agent=pqn {LURE}").agent.network
    network.output.bias.data = torch.tensor([2.0, 10.0])
    assert network.value(torch.tensor([[1.0, 1, 0], [1.0, 1, 1]])).tolist() == [2, 10]


def test_entropy_and_probabilities_count_legal_actions_alone():
    network = trainer_for(f"agent=ppo {STRICT} env.kwargs.multi=true").agent.network
    outputs, _ = network(torch.tensor([[0.5, 1, 0, 1, 0, 1, 1, 0, 1]]))
    assert network.distribution.entropy(outputs).item() == pytest.approx(math.log(2 * 3))
    log_prob = network.distribution.log_prob(outputs, torch.tensor([[2, 4]]))
    assert log_prob.item() == pytest.approx(-math.log(2 * 3))


@pytest.mark.parametrize(
    ("mask", "words"),
    [("[1,1]", r"has shape \(2,\)"), ("[0,0,0]", "nothing legal"), ("null", "is None")],
)
def test_a_bad_mask_names_env_and_step(mask, words, tmp_path):
    spoilt = f"env=gym env.id=tests.envs.real_world:Spoilt env.kwargs.mask={mask}"
    with pytest.raises(RlrefError, match=f"In env 0 at its step 400 .*mask.*{words}"):
        train(tmp_path, f"agent=ppo {ROLLOUT} {spoilt} total_steps=1000")


def test_true_needs_a_mask():
    with pytest.raises(RlrefError, match="the env has no mask"):
        settings_of("env=cartpole env.action_mask=true")


class Watcher(rlref.PPO):
    def act(self, obs, step):
        return super().act(obs, step)

    def observe(self, transition):
        Watcher.has_seen = True


def test_a_subclass_with_hooks_keeps_the_masks(tmp_path, caplog):
    train(tmp_path, f"{PPO} agent._target_={__name__}:Watcher")
    assert "with action masks" in caplog.text and Watcher.has_seen


@pytest.mark.parametrize("name", ["ppo-multi-method", "ppo-recurrent-obs", "rainbow-pixels"])
def test_a_saved_policy_and_its_export_obey_a_mask(name, tmp_path):
    policy = rlref.load_policy(train(tmp_path, RUNS[name]).run_dir)
    env, rng = policy.make_env(), np.random.default_rng(0)
    export_onnx(policy, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    for seed in rng.integers(1000, size=20).tolist():
        policy.reset()
        obs, _ = env.reset(seed=seed)
        mask = env.unwrapped.mask
        if isinstance(obs, dict):
            action, inputs = policy.act(obs), {f"obs.{key}": obs[key][None] for key in obs}
            inputs["state"] = policy.first_state(1)
        else:
            action = policy.act(obs, mask=mask)
            inputs = {"obs": obs[None], "action_mask": mask[None].astype(bool)}
        assert np.array_equal(session.run(["action"], inputs)[0][0], action)
        env.step(action)


def test_a_policy_says_when_its_mask_is_missing_or_wrong(tmp_path):
    policy, obs = rlref.load_policy(train(tmp_path, PPO).run_dir), np.zeros(1, np.float32)
    for ask in (policy.act, policy.value):
        with pytest.raises(RlrefError, match="Pass mask="):
            ask(obs)
    assert policy.act([obs, obs], mask=np.eye(6)[[4, 2]]).tolist() == [5, 3]
    for mask, words in (([1, 1], "needs 6 values"), ([0] * 6, "no legal action")):
        with pytest.raises(RlrefError, match=words):
            policy.act(obs, mask=mask)
