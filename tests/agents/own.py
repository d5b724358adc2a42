"""Subclasses and torsos as a researcher writes them."""

import numpy as np
import torch
from torch import nn

import rlref


class Penalised(rlref.DQNObjective):
    def __init__(self, network, settings):
        super().__init__(network, settings)
        self.guess = nn.Linear(4, 1)

    def forward(self, batch):
        error = (self.guess(batch.obs)[:, 0] - 1).square().mean()
        return super().forward(batch).plus(error, guess_error=error)


class WithOwnLoss(rlref.DQN):
    def make_objective(self):
        return Penalised(self.network, self.settings)


class WithOwnState(rlref.DQN):
    """Has a module of its own, whose tensors it adds to the state."""

    def __init__(self, *given):
        super().__init__(*given)
        self.counts = nn.BatchNorm1d(4)

    def observe(self, transition):
        super().observe(transition)
        self.counts.train()(torch.from_numpy(transition.obs))

    def state_dict(self):
        return super().state_dict() | {"counts": self.counts.state_dict()}

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.counts.load_state_dict(state["counts"])


class Meddling(rlref.DQN):
    """Overrides every hook, with bare parameters that its loss reaches through the agent."""

    def __init__(self, *given):
        super().__init__(*given)
        self.offset, self.listed = nn.Parameter(torch.zeros(())), [nn.Parameter(torch.zeros(()))]

    def make_objective(self):
        agent = self

        class WithOffsets(rlref.DQNObjective):
            def forward(self, batch):
                return super().forward(batch).plus(agent.offset + agent.listed[0])

        return WithOffsets(self.network, self.settings)

    def parameter_groups(self):
        return [*super().parameter_groups(), {"params": self.listed, "lr": 5 * self.settings.lr}]

    def act(self, obs, step):
        action, extras = super().act(obs, step)
        return np.where(torch.rand(len(obs)) < 0.1, 0, action), extras

    def observe(self, transition):
        return transition._replace(reward=transition.reward + self.runtime.rng.normal())

    def update(self, batch):
        batch.reward = batch.reward / 2
        super().update(batch)


class WithoutTarget(rlref.DQN):
    def make_objective(self):
        objective = rlref.DQNObjective(self.network, self.settings)
        objective.frozen, objective.target = objective.target, None
        objective.forward = lambda batch: rlref.Loss(self.network(batch.obs).mean())
        return objective


class Unsavable(rlref.DQN):
    def state_dict(self):
        return super().state_dict() | {"file": object()}


class Passing:
    """Overrides every hook, and changes nothing."""

    def act(self, obs, step):
        assert isinstance(obs, torch.Tensor) and obs.shape == (4, 2, 42, 42)
        return super().act(obs, step)

    def observe(self, transition):
        return super().observe(transition)._replace(reward=transition.reward.copy())

    def update(self, batch):
        assert isinstance(batch, rlref.Batch)
        assert batch.obs.shape == batch.next_obs.shape == (len(batch.reward), 2, 42, 42)
        return super().update(batch)


class PassingDQN(Passing, rlref.DQN):
    pass


class PassingPPO(Passing, rlref.PPO):
    pass


class Normed(nn.Sequential):
    def __init__(self, shape):
        super().__init__(nn.Linear(shape[0], 8), nn.BatchNorm1d(8), nn.ReLU())


class Dropping(nn.Sequential):
    def __init__(self, shape):
        super().__init__(nn.Linear(shape[0], 8), nn.Dropout(0.5), nn.ReLU())


class Plain(nn.Sequential):
    def __init__(self, shape):
        super().__init__(nn.Linear(shape[0], 8), nn.Softplus())
