"""What docs/agent-interface.md promises of each hook."""

import copy
import random
from contextlib import nullcontext

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import nn

import rlref
from rlref import RlrefError
from tests.agents.parts import random_batch, trained, trainer_for, weights
from tests.runs.harness import DQN, PPO, assert_same_run, resume, rows, stop_at, train

HERE = __name__
PQN = PPO.replace("agent=ppo", "agent=pqn")
anywhere = pytest.mark.parametrize("on_device", [False, True])


def subclass(monkeypatch, base, **methods):
    """Returns the override that names it."""
    monkeypatch.setitem(globals(), "Mine", type("Mine", (base,), methods))
    return f"agent._target_={HERE}:Mine"


@pytest.mark.parametrize(
    ("words", "base"),
    [(DQN, rlref.DQN), (PPO, rlref.PPO), (PQN, rlref.PQN)],
    ids=["dqn", "ppo", "pqn"],
)
def test_a_changed_reward_is_learnt_as_the_envs_own_would_be(words, base, monkeypatch, tmp_path):
    def observe(self, transition):
        base.observe(self, transition)
        return transition._replace(reward=-100 * torch.from_numpy(transition.reward))

    words += " agent.normalize_rewards=true"
    own = train(tmp_path / "own", f"{words} {subclass(monkeypatch, base, observe=observe)}")
    wrapped = train(tmp_path / "wrapped", f"{words} env.train_wrappers=[{HERE}:Punishing]")
    found, expected = (rlref.load_policy(x).network.state_dict() for x in (own, wrapped))
    torch.testing.assert_close(found, expected, atol=0, rtol=0)
    assert found["reward_scale"] > 100
    assert all(x["episode/return"] == x["episode/length"] for x in rows(own, "episode/return"))


class Punishing(gym.RewardWrapper):
    def reward(self, reward):
        return -100 * reward


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.reward, "must return a transition or None"),
        (lambda t: t._replace(next_obs=t.next_obs * 2), "may not change next_obs"),
        (lambda t: t._replace(reward=t.reward[:, None]), r"reward of shape \(2, 1\)"),
        (lambda t: t._replace(reward=t.reward * np.nan), "the rewards .*nan"),
        (lambda t: t.next_obs.fill(0), "may not change next_obs"),
    ],
)
def test_a_change_that_cannot_be_stored_is_refused(change, message, monkeypatch):
    own = subclass(monkeypatch, rlref.DQN, observe=lambda self, transition: change(transition))
    with pytest.raises(RlrefError, match=message):
        trained(f"{DQN} {own}")


@pytest.mark.slow
@anywhere
@pytest.mark.parametrize(
    ("words", "base"), [(DQN, rlref.DQN), (PPO, rlref.PPO)], ids=["dqn", "ppo"]
)
def test_a_field_that_update_sets_from_some_step_on_is_learnt(words, base, on_device, monkeypatch):
    def run(change):
        def update(self, batch):
            if batch.step >= 200:
                change(batch)
            base.update(self, batch)

        own = subclass(monkeypatch, base, update=update)
        return weights(trained(f"{words} {own} storage.on_device={on_device}"))

    replaced = run(lambda batch: setattr(batch, "reward", -batch.reward))
    np.testing.assert_equal(replaced, run(lambda batch: batch.reward.neg_()))
    with pytest.raises(AssertionError):
        np.testing.assert_equal(
            replaced, weights(trained(f"{words} storage.on_device={on_device}"))
        )


@pytest.mark.parametrize(
    ("words", "base"), [(DQN, rlref.DQN), (PPO, rlref.PPO)], ids=["dqn", "ppo"]
)
def test_an_extra_of_act_comes_back_beside_its_observation(words, base, monkeypatch):
    def act(self, obs, step):
        action, extras = base.act(self, obs, step)
        return action, {**extras, "pole_angle": obs[:, 2].numpy()}

    trainer, seen = trainer_for(f"{words} {subclass(monkeypatch, base, act=act)}"), []
    trainer.agent.learner.step = lambda batch: seen.append(batch.pole_angle.equal(batch.obs[:, 2]))
    list(trainer.run(100))
    assert seen and all(seen)


@anywhere
def test_the_agents_own_parameters_are_trained_saved_and_resumed(on_device, tmp_path, caplog):
    words = f"{DQN} agent._target_=tests.agents.own:Meddling storage.on_device={on_device}"
    words += " agent.lr_end_fraction=1 agent.max_grad_norm=null"
    agent = trained(words).agent
    # Adam moves a weight by its rate at each update, while the gradient keeps its size.
    distance = 0.003 * agent.updates
    assert agent.offset.item() == pytest.approx(-distance, rel=1e-3)
    assert agent.listed[0].item() == pytest.approx(-5 * distance, rel=1e-3)

    train(tmp_path / "whole", words)
    stop_at(202, tmp_path / "broken", words)
    torch.manual_seed(1)
    resume(tmp_path / "broken")
    assert_same_run(tmp_path / "whole", tmp_path / "broken")
    assert "eagerly" not in caplog.text


def test_a_subclasss_layers_follow_the_runs_seed():
    def first_weights(seed, global_seed):
        torch.manual_seed(global_seed)
        own = "agent._target_=tests.agents.own:WithOwnLoss"
        return trainer_for(f"{DQN} {own} seed={seed}").agent.objective.guess.weight

    assert first_weights(1, 1).equal(first_weights(1, 2))
    assert not first_weights(1, 1).equal(first_weights(2, 1))


def test_a_module_that_is_made_too_late_is_named_once(caplog):
    agent = trainer_for(DQN).agent
    agent.frozen, agent.head = nn.Linear(1, 1).requires_grad_(False), nn.Linear(1, 1)
    agent.metrics(), agent.metrics()
    assert caplog.text.count("was made after __init__") == caplog.text.count("`head`") == 1


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (lambda self: [self.network.parameters()], "must return a list such as"),
        (lambda self: [{"params": [nn.Parameter(torch.ones(1))]}], "no parameter of the agent"),
        (lambda self: [{"params": self.network.parameters(), "betas": (0, 0)}], "has betas"),
        (lambda self: [{"params": self.network.parameters(), "lr": -1}], "0 or more"),
    ],
)
def test_a_group_that_would_not_take_effect_is_refused(groups, message, monkeypatch):
    with pytest.raises(RlrefError, match=message):
        trainer_for(f"{DQN} {subclass(monkeypatch, rlref.DQN, parameter_groups=groups)}")


@pytest.mark.parametrize("optimizer", ["adam", "torch.optim:Adam"])
@anywhere
def test_a_reinitialized_layer_learns_as_a_new_one_does(optimizer, on_device, caplog):
    words = DQN.replace("agent.optimizer=adam", f"agent.optimizer={optimizer}")
    trainer = trained(f"{words} agent.lr_end_fraction=1 storage.on_device={on_device}")
    agent, before = trainer.agent, weights(trainer)
    output = agent.network.body.outputs[0]
    agent.reinitialize(output)
    changed = {name for name, x in weights(trainer).items() if not np.array_equal(x, before[name])}
    assert changed == {"body.outputs.0.weight", "body.outputs.0.bias"}
    assert output.weight.norm(dim=1).tolist() == pytest.approx([0.01] * 2)  # as rlref starts it

    bias = output.bias.detach().clone()
    next(step for step in trainer.run(500) if agent.updates == 23)
    # With empty moments, Adam's first step has the size of its rate.
    assert (output.bias - bias).abs().tolist() == pytest.approx([0.003] * 2, rel=0.02)
    assert "eagerly" not in caplog.text


def test_reinitializing_keeps_the_statistics_and_reaches_the_agents_own_modules():
    trainer = trained(f"{DQN} agent._target_=tests.agents.own:WithOwnLoss agent.normalize_obs=true")
    objective = trainer.agent.objective
    before = copy.deepcopy(objective.state_dict())
    for module in (objective.network, objective.guess):
        trainer.agent.reinitialize(module)
    changed = {name for name, x in objective.state_dict().items() if not x.equal(before[name])}
    assert changed == {name for name, x in objective.named_parameters() if x.requires_grad}


@pytest.mark.parametrize(
    ("words", "output"),
    [
        (DQN, lambda net, x: net.body.outputs[0](x)),
        (f"{DQN} agent.head=implicit", lambda net, x: net.body.outputs[0](x)),
        (
            f"{DQN} agent.dueling=true agent.noisy=true",
            lambda net, x: (
                (a := net.body.outputs[0](x[:, :8]))
                - a.mean(1, keepdim=True)
                + net.body.outputs[1](x[:, 8:])
            ),
        ),
        (PQN, lambda net, x: net.output(x)),
        (PPO, lambda net, x: net.policy_output(x)),
        (f"{PPO} agent.recurrent=true", lambda net, x: net.policy_output(x)),
    ],
    ids=["dqn", "iqn", "dueling", "pqn", "ppo", "recurrent"],
)
def test_features_are_what_the_output_layer_sees(words, output):
    network, obs = trainer_for(words).agent.network, random_batch().obs
    torch.manual_seed(0)
    for weight in network.parameters():
        nn.init.normal_(weight, std=0.3)
    features, expected = network.features(obs), network(obs)
    assert features.shape == (len(obs), network.feature_size) and features.requires_grad
    expected = expected[0] if isinstance(expected, tuple) else expected
    torch.testing.assert_close(output(network, features), expected)


def test_a_target_network_moves_only_when_it_follows():
    online, x = nn.Sequential(nn.Linear(1, 1), nn.Dropout(0.5)), torch.ones(1, 1)
    target = rlref.TargetNetwork(online).train()
    start = online.eval()(x).item()
    online[0].bias.detach().add_(4)
    assert target(x).item() == start and not any(w.requires_grad for w in target.parameters())
    target.follow(0.25)
    assert target(x).item() == pytest.approx(start + 1)
    target.follow()
    assert target(x).item() == pytest.approx(start + 4)


@pytest.mark.parametrize("optimizer", ["RAdam", "LBFGS agent.optimizer_kwargs.max_iter=2"])
def test_a_torch_optimizer_resumes_exactly(optimizer, tmp_path):
    words = PPO.replace("agent.optimizer=adam", f"agent.optimizer=torch.optim:{optimizer}")
    train(tmp_path / "whole", words)
    stop_at(202, tmp_path / "broken", words)
    resume(tmp_path / "broken")
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        ("torch.optim:Radam", "Did you mean RAdam"),
        ("torch.nn:Linear", "must name a subclass"),
        ("torch.optim:RAdam agent.optimizer_kwargs.beta=1", "unexpected keyword argument 'beta'"),
    ],
)
def test_a_wrong_optimizer_is_refused_before_the_run(optimizer, message):
    with pytest.raises(RlrefError, match=message):
        trainer_for(f"agent=ppo agent.optimizer={optimizer}")


class Planes(nn.Sequential):
    def __init__(self, shape):
        super().__init__(nn.Flatten())
        self.shape = shape


@pytest.mark.parametrize(("more", "shape"), [("", (3, 7, 7)), ("agent.boards=false", (152,))])
def test_a_users_torso_gets_a_board_as_planes(more, shape):
    words = f"agent=ppo env=minigrid env.game=Empty-5x5 agent.torso={HERE}:Planes {more}"
    trainer, seen = trainer_for(f"{words} agent.normalize_obs=false env.num_envs=1"), []
    [torso] = [part for part in trainer.agent.network.modules() if isinstance(part, Planes)]
    torso.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    obs, _ = trainer.policy.make_env().reset(seed=0)
    trainer.policy.act(obs)
    assert torso.shape == seen[0].shape[1:] == shape
    assert more or np.array_equal(seen[0][0] > 0, obs["image"].transpose(2, 0, 1) > 0)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda action, extras, step: action, "must return .action, extras."),
        (lambda action, extras, step: (action, {}), "the extras that super"),
        (lambda action, extras, step: (action[0], extras), "`action` must be numbers, with a row"),
        (lambda action, extras, step: (action, extras | {"reward": action}), "Rename it"),
        (
            lambda action, extras, step: (action, extras | {"x": np.full(2, step and 0.7)}),
            "`x` at every step, with the type",
        ),
    ],
)
def test_what_act_returns_is_refused_if_it_cannot_be_stored(result, message, monkeypatch):
    def act(self, obs, step):
        return result(*rlref.PPO.act(self, obs, step), step)

    with pytest.raises(RlrefError, match=message):
        trained(f"{PPO} {subclass(monkeypatch, rlref.PPO, act=act)}")


class Remembering(rlref.PPO):
    """Keeps what it is given, changes what it gave, and draws from every global generator."""

    def __init__(self, *given):
        super().__init__(*given)
        self.counts, self.shown = np.zeros(2, int), []

    def act(self, obs, step):
        self.shown.append(obs)
        action, extras = super().act(obs, step)
        return torch.from_numpy(action), extras | {"count": self.counts}

    def observe(self, transition):
        self.counts += 1
        self.latest_metrics["mine/noise"] = noise = torch.rand(()) + random.random()
        reward = transition.reward + noise.item() + np.random.rand()
        return transition._replace(reward=reward, terminated=[False, False])

    def update(self, rollout):
        assert rollout.count.tolist() == [(rollout.step + row) // 2 for row in range(50)]
        assert rollout.truncated.equal(rollout.reset) and not self.shown[-1].equal(self.shown[-2])
        super().update(rollout)

    def state_dict(self):
        return super().state_dict() | {"counts": self.counts}

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.counts = state["counts"]


def test_a_hook_may_keep_change_and_draw_what_it_likes(tmp_path):
    words = f"{PPO} agent._target_={HERE}:Remembering storage.on_device=true"
    train(tmp_path / "whole", words)
    stop_at(210, tmp_path / "broken", words)
    resume(tmp_path / "broken")
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.parametrize(
    "change",
    [
        lambda output: setattr(output.bias, "data", output.bias * 0.8),
        lambda output: setattr(output, "bias", nn.Parameter(torch.zeros(2))),
        lambda output: setattr(output, "late", nn.Linear(1, 1)),
    ],
)
def test_a_weight_that_is_replaced_is_refused(change):
    agent = trainer_for(DQN).agent
    change(agent.network.body.outputs[0])
    with pytest.raises(RlrefError, match=r"network\.body\.outputs\.0\.\S+ was added, replaced"):
        agent.metrics()


@anywhere
def test_a_buffer_that_is_replaced_is_refused_where_a_graph_would_miss_it(on_device):
    agent = trainer_for(f"{PPO} storage.on_device={on_device}").agent
    agent.objective.clip = torch.tensor(0.1)
    with pytest.raises(RlrefError, match="clip was added") if on_device else nullcontext():
        agent.metrics()


def test_a_reward_that_would_broadcast_is_refused():
    batch = random_batch()
    batch.reward = batch.reward + torch.zeros(6, 1)
    with pytest.raises(RlrefError, match=r"keep the shape \[B\]"):
        trainer_for(DQN).agent.update(batch)


class Copying(rlref.PPOObjective):
    def __init__(self, *given):
        super().__init__(*given)
        self.offsets = [nn.Parameter(torch.zeros(()))]

    def forward(self, batch):
        copied = rlref.Batch(**vars(batch) | {"obs": 2 * vars(batch)["obs"]})
        return super().forward(copied).plus(self.offsets[0])


@anywhere
def test_an_objective_may_copy_its_batch_and_hold_a_list(on_device, monkeypatch, caplog):
    own = subclass(monkeypatch, rlref.PPO, make_objective=lambda x: Copying(x.network, x.settings))
    assert trained(f"{PPO} {own} storage.on_device={on_device}").agent.objective.offsets[0] < -0.01
    assert "eagerly" not in caplog.text


def test_a_tensor_on_the_host_is_moved_to_the_device():
    assert rlref.Runtime(torch.device("meta")).tensor(torch.tensor(0.3)).is_meta
