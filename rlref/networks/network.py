"""What every agent's network offers, for training and for saved policies alike."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from rlref.core import ILLEGAL
from rlref.errors import refuse_if
from rlref.maths.seeds import generator
from rlref.networks.inputs import Inputs
from rlref.plugins import import_subclass
from rlref.settings.agent import AgentSettings
from rlref.spaces import Actions, Observations

MARGIN_TEMPERATURE = 0.02
"""In units of `reward_scale`. A demonstrated action comes to lead by a few times this."""


class Network(nn.Module):
    """Takes packed, raw observations [B, ...]."""

    reward_scale: Tensor  # values are learnt in these units
    feature_size: int  # the width of `features`
    noise_size = 0  # normal draws that one pass takes
    sampling_epsilon = 0.0  # the chance of a random action when a saved policy is asked to sample

    def __init__(
        self, settings: AgentSettings, observations: Observations, actions: Actions
    ) -> None:
        super().__init__()
        self.inputs = Inputs(
            observations,
            settings.normalize_obs,
            settings.boards,
            settings.board_codes > 0,
            settings.pixel_std,
        )
        self.register_buffer("reward_scale", torch.tensor(1.0))
        self.averages: list[Network] = []  # of its weights, which a change of units must take along
        self.observations, self.actions = observations, actions
        self.state_size = settings.state_size  # a state is all zeros at an episode's start

    def masked(self, obs: Tensor, values: Tensor) -> Tensor:
        """Q-values or logits, so that a maximum or a softmax sees the legal actions alone."""
        if not self.observations.mask_size:
            return values
        return values.masked_fill(~self.observations.legal(obs), ILLEGAL)

    def features(self, obs: Tensor) -> Tensor:
        """The last hidden layer, [B, feature_size], for auxiliary losses."""
        raise NotImplementedError

    @contextmanager
    def making_targets(self) -> Iterator[None]:
        """No gradient, and eval mode."""
        if was_training := self.training:
            self.eval()
        with torch.no_grad():
            yield
        if was_training:
            self.train()

    def action_layers(self) -> list[nn.Module]:
        """Those that fit only the actions that they were learnt for."""
        return [layer for layer in self.modules() if getattr(layer, "is_output", False)]

    def first_state(self, obs: Tensor) -> Tensor:
        return self.reward_scale.new_zeros(obs.shape[0], self.state_size)

    def respond(
        self, obs: Tensor, state: Tensor, rngs: list[np.random.Generator] | None = None
    ) -> tuple[Tensor, Tensor]:
        """The best actions, or with generators sampled ones; and the next state [B, state_size]."""
        return self.best_action(obs) if rngs is None else self.sampled_action(obs, rngs), state

    def value_given(self, obs: Tensor, state: Tensor) -> Tensor:
        return self.value(obs)

    def best_action(self, obs: Tensor) -> Tensor:
        raise NotImplementedError

    def sampled_action(self, obs: Tensor, rngs: list[np.random.Generator]) -> Tensor:
        """Each row draws from its own generator."""
        return self.best_action(obs)

    def value(self, obs: Tensor) -> Tensor:
        """[B], in the env's own units."""
        raise NotImplementedError


class ActionValueNetwork(Network):
    """`forward` gives Q-values [B, A] in units of `reward_scale`, of illegal actions too."""

    sampling_epsilon = 0.05  # Q-values are no distribution over actions

    def __init__(
        self, settings: AgentSettings, observations: Observations, actions: Actions
    ) -> None:
        refuse_if(
            not isinstance(actions.space, Discrete),
            f"agent={settings.name} needs Discrete actions, and this env's are {actions.space}. "
            f"Use agent=ppo{' or agent=sac' * actions.continuous}.",
        )
        super().__init__(settings, observations, actions)
        self.action_count = int(actions.counts[0])

    def of_action(self, outputs: Tensor, action: Tensor) -> Tensor:
        """[B, A, K] to [B, K]. A mask, as gather's gradient is not deterministic on a GPU."""
        chosen = action[:, None] == torch.arange(self.action_count, device=action.device)
        return (outputs * chosen[:, :, None]).sum(dim=1)

    def soft_margin(self, obs: Tensor, action: Tensor) -> Tensor:
        """tau ln sum_a exp(Q(s, a) / tau) - Q(s, action), [B]. It is near 0 once `action` leads."""
        q_values = self.masked(obs, self(obs))
        best = MARGIN_TEMPERATURE * (q_values / MARGIN_TEMPERATURE).logsumexp(dim=1)
        return best - self.of_action(q_values[:, :, None], action)[:, 0]

    def best_action(self, obs: Tensor) -> Tensor:
        return self.masked(obs, self(obs)).argmax(dim=1)

    def value(self, obs: Tensor) -> Tensor:
        return self.masked(obs, self(obs)).amax(dim=1) * self.reward_scale


def build_network(
    settings: AgentSettings, observations: Observations, actions: Actions, seed: int = 0
) -> Network:
    """Leaves torch's global generator as it was."""
    network_class = import_subclass(settings.network_class, Network, "network_class")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(generator(seed, "weights").integers(2**63)))
        return network_class(settings, observations, actions).eval()
