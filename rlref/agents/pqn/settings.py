"""PQN's keys."""

from dataclasses import dataclass, field

from rlref import AgentSettings, EpsilonSettings, key


@dataclass(frozen=True)
class PQNSettings(AgentSettings):
    agent_class = f"{__package__}.agent:PQN"
    network_class = f"{__package__}.network:NormalizedQNetwork"
    storage_kind = "rollout"

    epochs: int = key(4, "Passes over each rollout.", low=1)
    q_lambda: float = key(0.65, "Trace decay of the returns; 0 is Q-learning.", low=0, high=1)
    epsilon: EpsilonSettings = field(default_factory=EpsilonSettings)

    @property
    def passes(self) -> int:
        return self.epochs
