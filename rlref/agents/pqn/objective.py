"""PQN's loss."""

from rlref import Batch, Loss, Objective

from .network import NormalizedQNetwork
from .settings import PQNSettings


class PQNObjective(Objective):
    """Half the squared error. The batch has `obs`, `action` [B, 1] and `lambda_return`."""

    def __init__(self, network: NormalizedQNetwork, settings: PQNSettings) -> None:
        super().__init__()
        self.network, self.settings = network, settings

    def forward(self, batch: Batch) -> Loss:
        network = self.network
        q_value = network.of_action(network(batch.obs)[:, :, None], batch.action[:, 0])[:, 0]
        loss = 0.5 * (q_value - batch.lambda_return).square().mean()
        return Loss(loss, {"q": q_value.mean() * network.reward_scale})
