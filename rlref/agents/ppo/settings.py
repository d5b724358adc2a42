"""PPO's keys."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from rlref.errors import refuse_if
from rlref.settings.agent import AgentSettings
from rlref.settings.keys import Needs, key
from rlref.settings.schema import Settings

_RECURRENT = "agent.recurrent=true"


@dataclass(frozen=True)
class PPOSettings(AgentSettings):
    agent_class = "rlref.agents.ppo.agent:PPO"
    network_class = "rlref.agents.ppo.network:ActorCritic"
    storage_kind = "rollout"
    with_demos: ClassVar[dict[str, Any]] = {"demos.weight": 0.1}

    epochs: int = key(4, "Passes over each rollout.", low=1)
    gae_lambda: float = key(0.95, "GAE's trace decay.", low=0, high=1)
    clip: float = key(0.2, "How far the probability ratio may move from 1.", above=0)
    clip_end_fraction: float = key(1.0, "Share of `clip` left at `total_steps`.", low=0, high=1)
    target_kl: float | None = key(
        None,
        "Skip a rollout's other epochs once one's mean `approx_kl` is above this.",
        above=0,
        change_needs=Needs("agent.epochs above 1", lambda s: s["agent.epochs"] > 1),
    )
    entropy_weight: float = key(0.01, "Weight of the entropy bonus.", low=0)
    value_weight: float = key(0.5, "Weight of the value's squared error.", low=0)
    value_clip: float | None = key(
        None,
        "A value gains nothing by moving further than this from the rollout's, in scaled rewards.",
        above=0,
    )
    normalize_advantages: bool = key(True, "Standardise the advantages of each rollout.")
    shared: bool = key(False, "Policy and value share all layers but their last.")
    initial_std: float = key(
        0.6, "Spread of Box actions at first; the bounds are +-1.", above=0, box_actions=True
    )
    recurrent: bool = key(False, "Let policy and value carry a state through the episode.")
    memory_size: int = key(64, "Numbers in each one's recurrent state.", low=1, needs=_RECURRENT)
    sequence_steps: int = key(
        32,
        "Steps that a gradient reaches back. A minibatch is whole sequences of this length.",
        low=1,
        needs=_RECURRENT,
    )

    @property
    def passes(self) -> int:
        return self.epochs

    @property
    def state_size(self) -> int:
        return self.memory_size * (1 if self.shared else 2) if self.recurrent else 0

    @property
    def loss_numbers(self) -> int:
        """The scan keeps a few tensors for each of its rounds."""
        return self.state_size * (8 + 4 * self.sequence_steps.bit_length())

    def switches(self) -> list[str]:
        return ["recurrent"] if self.recurrent else []

    def _longest_sequence(self, run: Settings) -> int:
        return min(self.batch_size, run.storage.steps_at_once(run) // run.env.num_envs)

    def fitted(self, run: Settings, chosen: Collection[str]) -> Self:
        fitted = super().fitted(run, chosen)
        if "agent.sequence_steps" in chosen:
            return fitted
        longest = fitted._longest_sequence(run)
        return replace(fitted, sequence_steps=min(self.sequence_steps, longest))

    def check(self, run: Settings) -> None:
        super().check(run)
        refuse_if(
            self.recurrent and self.sequence_steps > self._longest_sequence(run),
            f"agent.sequence_steps={self.sequence_steps} must not exceed agent.batch_size or "
            "storage.rollout_steps. Lower it, or raise those.",
        )
