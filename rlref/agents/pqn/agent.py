"""PQN (Gallici et al. 2024)."""

import numpy as np
from torch import Tensor

from rlref.agents.epsilon import epsilon_greedy
from rlref.agents.pqn.network import NormalizedQNetwork
from rlref.agents.pqn.objective import PQNObjective
from rlref.agents.pqn.settings import PQNSettings
from rlref.agents.rollout_agent import RolloutAgent
from rlref.core import Batch, Extras, Feed, FramedRollout
from rlref.learning.graph import Graph
from rlref.learning.objective import Objective
from rlref.learning.runtime import Runtime
from rlref.maths.losses import masked
from rlref.settings.schema import Settings


class PQN(RolloutAgent):
    network: NormalizedQNetwork
    settings: PQNSettings

    def __init__(self, network: NormalizedQNetwork, run: Settings, runtime: Runtime) -> None:
        super().__init__(network, run, runtime)
        self._policy_graph = Graph(network, self._q_values, runtime, "the policy")

    def _q_values(self, batch: Batch) -> tuple[Tensor]:
        return (masked(self.network.legal(batch.obs), self.network(batch.obs)),)

    def make_objective(self) -> Objective:
        return PQNObjective(self.network)

    def act_on(self, feed: Feed, step: int) -> tuple[np.ndarray, Extras]:
        (q_values,) = self._ask(self._policy_graph, feed, step)
        epsilon = self.settings.epsilon.at(step, self._run_settings.total_steps)
        self._latest["train/epsilon"] = epsilon
        return epsilon_greedy(q_values, epsilon, self._rng), {"value": q_values.max(axis=1)}

    def make_targets(self, rollout: FramedRollout) -> dict[str, Tensor]:
        """Peng's Q(lambda), which does not cut the trace at a random action:

        G_t = r_t + gamma ((1 - lambda) max_a Q(s_{t+1}, a) + lambda G_{t+1})
        """
        _, returns = self._advantages_and_returns(rollout, self.settings.q_lambda)
        return {"lambda_return": returns}
