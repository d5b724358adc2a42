"""DQN's loss, for every combination of its switches."""

import copy

import torch
from torch import Tensor

from rlref.agents.dqn import heads, munchausen
from rlref.agents.dqn.network import QNetwork
from rlref.agents.dqn.settings import DQNSettings
from rlref.core import Batch
from rlref.learning.objective import Loss, Objective, evaluating
from rlref.maths.losses import masked, of_action

PREDICTING, VALUING, CHOOSING = range(3)


def _draw(batch: Batch, name: str, purpose: int) -> Tensor | None:
    return getattr(batch, name)[purpose] if hasattr(batch, name) else None


class DQNObjective(Objective):
    """The batch has `obs`, `action`, `reward`, `discount`, `next_obs` and `weight`.

    Noisy layers add `noise`, and the implicit head `fractions`: a draw for each purpose.
    """

    def __init__(self, network: QNetwork, settings: DQNSettings) -> None:
        super().__init__()
        self.network, self.settings = network, settings
        self.target = copy.deepcopy(network.body).requires_grad_(False)

    def reward(self, batch: Batch) -> Tensor:
        """[B, 1], in units of the network's `reward_scale`."""
        network, settings = self.network, self.settings
        reward = (batch.reward / network.reward_scale)[:, None]
        if not settings.munchausen:
            return reward
        outputs = self.target(network.inputs(batch.obs), _draw(batch, "noise", VALUING))
        numbers = settings.munchausen_tau, settings.munchausen_alpha, settings.munchausen_clip
        q_values, legal = network.expectation(outputs), network.legal(batch.obs)
        return reward + munchausen.bonus(q_values, batch.action, *numbers, legal)

    def successor(self, batch: Batch) -> Tensor:
        """The target network's output for the next action, [B, K]."""
        network, settings = self.network, self.settings
        inputs, noise = network.inputs(batch.next_obs), _draw(batch, "noise", VALUING)
        valued = chooser = self.target(inputs, noise, _draw(batch, "fractions", VALUING))
        if settings.double:  # one network chooses, and the other values (van Hasselt et al. 2016)
            chooser = network.body(inputs, _draw(batch, "noise", CHOOSING))
        elif settings.head == "implicit":  # a choice by the same fractions would favour lucky ones
            chooser = self.target(inputs, noise)
        q_values, legal = network.expectation(chooser), network.legal(batch.next_obs)
        if settings.munchausen:
            return munchausen.soft_value(valued, q_values, settings.munchausen_tau, legal)
        return of_action(valued, masked(legal, q_values).argmax(dim=1))

    def forward(self, batch: Batch) -> Loss:
        network, settings = self.network, self.settings
        with torch.no_grad(), evaluating(network):
            target = (self.successor(batch), self.reward(batch), batch.discount[:, None])
        noise, fractions = (_draw(batch, name, PREDICTING) for name in ("noise", "fractions"))
        outputs = network.body(network.inputs(batch.obs), noise, fractions)
        prediction = of_action(outputs, batch.action)

        metrics = {"q": network.expectation(prediction).mean() * network.reward_scale}
        if settings.head == "scalar":
            loss, priority = heads.scalar(prediction, *target, squared=settings.loss == "squared")
        elif settings.head == "categorical":
            loss, priority = heads.categorical(prediction, *target, network.support)
            metrics["beyond_support"] = heads.mass_beyond_support(*target, network.support)
        else:
            loss, priority = heads.quantile(prediction, *target, fractions, settings.kappa)
        return Loss((batch.weight * loss).mean(), metrics, priority)
