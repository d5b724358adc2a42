"""PPO's network."""

import numpy as np
import torch
from torch import Tensor, nn

from rlref.agents.ppo.settings import PPOSettings
from rlref.maths.losses import masked
from rlref.networks.distributions import Categorical, Gaussian, RaggedCategorical
from rlref.networks.layers import Hidden, Linear
from rlref.networks.network import Network
from rlref.networks.recurrent import MinGRU
from rlref.networks.torsos import make_torso
from rlref.spaces import Actions, Observations


class RecurrentTrunk(nn.Module):
    """The memory comes before the last dense layer, which also sees the present directly."""

    def __init__(self, torso: nn.Module, features: int, settings: PPOSettings) -> None:
        super().__init__()
        self.torso, self.before = torso, Hidden(features, settings.hidden[:-1], settings)
        self.memory = MinGRU(self.before.size, settings.memory_size)
        self.after = Hidden(self.before.size + self.memory.size, settings.hidden[-1:], settings)

    def forward(self, x: Tensor, state: Tensor, restarts: Tensor | None) -> tuple[Tensor, Tensor]:
        present = self.before(self.torso(x))
        remembered, state = self.memory(present, state, restarts)
        return self.after(torch.cat([present, remembered], dim=1)), state


class ActorCritic(Network):
    def __init__(self, settings: PPOSettings, observations: Observations, actions: Actions) -> None:
        super().__init__(settings, observations, actions)
        self.action_shape = actions.shape
        self.trunks = nn.ModuleList()
        for _ in range(1 if settings.shared else 2):
            torso, features = make_torso(observations, self.inputs.shape, settings)
            if settings.recurrent:
                self.trunks.append(trunk := RecurrentTrunk(torso, features, settings))
                hidden = trunk.after
            else:
                hidden = Hidden(features, settings.hidden, settings)
                self.trunks.append(nn.Sequential(torso, hidden))
        self.distribution: Categorical | RaggedCategorical | Gaussian
        if actions.continuous:
            self.distribution = Gaussian(actions.size, settings.initial_std)
        elif (settings.ragged_actions or observations.mask_size) and actions.ragged:
            self.distribution = RaggedCategorical(actions.counts)  # an output for each mask value
        else:
            self.distribution = Categorical(actions.counts)
        # With both output layers at zero, policy and value ignore the input until the first update.
        # So the input statistics can come from the first rollout without making it off-policy.
        self.policy_output = Linear(hidden.size, self.distribution.size, gain=0).as_output()
        self.value_output = Linear(hidden.size, 1, gain=0).as_output()

    def action_layers(self) -> list[nn.Module]:
        return [self.policy_output, self.distribution]

    def forward(
        self, obs: Tensor, state: Tensor | None = None, restarts: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """The distribution's parameters [B, size], and the value [B] in units of `reward_scale`.

        A recurrent network takes sequences, as `MinGRU` does, and gives their last state too.
        """
        x = self.inputs(obs)
        if not self.state_size:
            return self._heads(obs, [trunk(x) for trunk in self.trunks])
        state = x.new_zeros(len(obs), self.state_size) if state is None else state
        parts = zip(self.trunks, state.chunk(len(self.trunks), dim=1), strict=True)
        features, states = zip(*(trunk(x, own, restarts) for trunk, own in parts), strict=True)
        return *self._heads(obs, list(features)), torch.cat(states, dim=1)

    def _heads(self, obs: Tensor, features: list[Tensor]) -> tuple[Tensor, Tensor]:
        outputs, value = self.policy_output(features[0]), self.value_output(features[-1])
        return masked(self.legal(obs), outputs.float()), value[:, 0].float()

    def respond(
        self, obs: Tensor, state: Tensor, rngs: list[np.random.Generator] | None = None
    ) -> tuple[Tensor, Tensor]:
        if self.state_size:
            outputs, _, state = self(obs, state)
        else:  # the value is not needed
            outputs = masked(self.legal(obs), self.policy_output(self.trunks[0](self.inputs(obs))))
        if rngs is None:
            return self.distribution.mode(outputs), state
        noise = np.concatenate([self.distribution.draw_noise(rng, 1) for rng in rngs])
        return self.distribution.sample(outputs, torch.from_numpy(noise).to(obs.device)), state

    def best_action(self, obs: Tensor) -> Tensor:
        return self.respond(obs, self.first_state(obs))[0]

    def sampled_action(self, obs: Tensor, rngs: list[np.random.Generator]) -> Tensor:
        return self.respond(obs, self.first_state(obs), rngs)[0]

    def value(self, obs: Tensor) -> Tensor:
        return self(obs)[1] * self.reward_scale

    def value_given(self, obs: Tensor, state: Tensor) -> Tensor:
        return self(obs, state)[1] * self.reward_scale
