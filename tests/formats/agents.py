"""The subclasses that the committed runs of format 2 name. Like envs.py, they stay as they are."""

import torch
from torch import nn

import rlref


class RewardObjective(rlref.DQNObjective):
    def __init__(self, network, settings, reward_model, weight):
        super().__init__(network, settings)
        self.predict_reward, self.weight = reward_model.forward, weight  # the agent owns the module

    def forward(self, batch):
        predicted = self.predict_reward(self.network(batch.obs))[:, 0]
        error = (predicted - batch.reward).square().mean()
        return super().forward(batch).plus(self.weight * error, reward_error=error)


class WithOwnObjective(rlref.DQN):
    """The learner trains and saves its module, since that is an attribute."""

    def __init__(self, network, settings, runtime, weight):
        super().__init__(network, settings, runtime)
        self.reward_model, self.weight = nn.Linear(4, 1), weight

    def make_objective(self):
        return RewardObjective(self.network, self.settings, self.reward_model, self.weight)


class WithOwnState(rlref.DQN):
    """Trains and saves its module by itself."""

    latest = None  # lets a test see the module after a run

    def __init__(self, network, settings, runtime):
        super().__init__(network, settings, runtime)
        self.forecast, self.seen = nn.Linear(4, 1), 0
        WithOwnState.latest = self

    def observe(self, transition):
        super().observe(transition)
        self.seen += 1
        with torch.enable_grad():
            predicted = self.forecast(torch.tensor(transition.obs))[:, 0]
            error = (predicted - torch.tensor(transition.reward)).square().mean()
            weights = list(self.forecast.parameters())
            for weight, grad in zip(weights, torch.autograd.grad(error, weights), strict=True):
                weight.data -= 0.01 / self.seen**0.5 * grad

    def state_dict(self):
        return super().state_dict() | {"forecast": self.forecast.state_dict(), "seen": self.seen}

    def load_state_dict(self, state):
        super().load_state_dict(state)
        saved = {name: torch.as_tensor(value) for name, value in state["forecast"].items()}
        self.forecast.load_state_dict(saved)
        self.seen = state["seen"]
