"""PQN's network. LayerNorm keeps its values in bounds, which is a target network's job in DQN."""

from torch import Tensor

from rlref import Actions, ActionValueNetwork, Hidden, Linear, Observations, make_torso

from .settings import PQNSettings


class NormalizedQNetwork(ActionValueNetwork):
    def __init__(self, settings: PQNSettings, observations: Observations, actions: Actions) -> None:
        super().__init__(settings, observations, actions)
        self.torso, size = make_torso(
            observations, self.inputs.shape, settings, settings.layer_norm
        )
        self.hidden = Hidden(size, settings.hidden, settings)
        self.feature_size = self.hidden.size
        # At zero, so that the input statistics can come from the first rollout.
        self.output = Linear(self.feature_size, self.action_count, gain=0).as_output()

    def features(self, obs: Tensor) -> Tensor:
        return self.hidden(self.torso(self.inputs(obs)))

    def forward(self, obs: Tensor) -> Tensor:
        """Q-values [B, A], in units of `reward_scale`."""
        return self.output(self.features(obs)).float()
