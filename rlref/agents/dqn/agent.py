"""DQN (Mnih et al. 2015) and its family."""

from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from rlref.agents.agent import Agent
from rlref.agents.dqn.calibration import Calibration
from rlref.agents.dqn.network import QNetwork
from rlref.agents.dqn.objective import DQNObjective
from rlref.agents.dqn.settings import DQNSettings
from rlref.agents.epsilon import epsilon_greedy
from rlref.core import Batch, Extras, Feed, State, Transition, Update
from rlref.errors import RlrefError
from rlref.learning.graph import Graph
from rlref.learning.objective import Objective
from rlref.learning.runtime import Runtime
from rlref.maths.losses import masked
from rlref.maths.schedules import crossed
from rlref.settings.schema import Settings


class DQN(Agent):
    network: QNetwork
    settings: DQNSettings

    def __init__(self, network: QNetwork, run: Settings, runtime: Runtime) -> None:
        super().__init__(network, run, runtime)
        self._policy_graph = Graph(network, self._q_values, runtime, "the policy")
        self._calibration = Calibration(network, run, self._rewards)
        self._step = self._last_update_step = self._target_syncs = 0

    def make_objective(self) -> Objective:
        return DQNObjective(self.network, self.settings)

    def epsilon(self, step: int) -> float:
        return self.settings.epsilon.at(step, self._run_settings.total_steps)

    def _noise(self, *passes: int) -> dict[str, Any]:
        size = self.network.noise_size
        return {"noise": self._runtime.normal(self._rng, *passes, size)} if size else {}

    def _q_values(self, batch: Batch) -> tuple[Tensor]:
        q_values = self.network(batch.obs, getattr(batch, "noise", None))
        return (masked(self.network.legal(batch.obs), q_values),)

    def act_on(self, feed: Feed, step: int) -> tuple[np.ndarray, Extras]:
        (q_values,) = self._ask(self._policy_graph, feed.plus(**self._noise()), step)
        self._step = step + len(q_values)
        return epsilon_greedy(q_values, self.epsilon(step), self._rng), {}

    def gather_statistics(self, transition: Transition) -> None:
        self._calibration.observe(transition, self._step, self._learner.updates)

    def learn_from(self, feed: Feed) -> Update:
        self._learner.schedule(feed.step)
        draws = self._noise(3)
        if self.settings.head == "implicit":
            size = len(feed.fields["obs"]) if "obs" in feed.fields else self.settings.batch_size
            shape = (2, size, self.settings.atoms)
            draws["fractions"] = self._runtime.uniform(self._rng, *shape)
        update = self._learner.learn(feed.plus(**draws))
        if (tau := self.settings.target_tau) is not None:
            for target, online, is_weight in self._target_pairs:
                target.lerp_(online, tau) if is_weight else target.copy_(online)
        elif crossed(self.settings.target_every_steps or 0, self._last_update_step, feed.step):
            for target, online, _ in self._target_pairs:
                target.copy_(online)
            self._target_syncs += 1
        self._last_update_step = feed.step
        return update

    @cached_property
    def _target_pairs(self) -> list[tuple[Tensor, Tensor, bool]]:
        """Whatever the objective has as its `target`, with the tensors that it follows."""
        if (target := getattr(self._objective, "target", None)) is not None:
            tensors, weights = target.state_dict(), dict(target.named_parameters())
            for online in (self.network.body.state_dict(), self.network.state_dict()):
                if tensors.keys() == online.keys():
                    return [(tensors[name], online[name], name in weights) for name in tensors]
        raise RlrefError(
            "DQN's objective needs a `target`: a copy of the network or of its body, which the "
            "agent keeps up to date. A subclass of rlref.DQNObjective has one."
        )

    def metrics(self) -> dict[str, float]:
        row = super().metrics() | {"train/epsilon": self.epsilon(self._step)}
        if self.settings.target_tau is None:
            row["train/target_syncs"] = self._target_syncs
        self._calibration.check_support(row.get("train/beyond_support", 0), self._step)
        return row

    def state_dict(self) -> State:
        return super().state_dict() | {
            "frozen": [self._calibration.inputs_frozen, self._calibration.rewards_frozen],
            "counters": [self._step, self._last_update_step, self._target_syncs],
        }

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._calibration.inputs_frozen, self._calibration.rewards_frozen = state["frozen"]
        self._step, self._last_update_step, self._target_syncs = state["counters"]
