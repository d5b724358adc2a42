"""DQN's keys. Each switch is independent of the others."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from rlref.agents.epsilon import EpsilonSettings
from rlref.errors import refuse_if
from rlref.settings.agent import AgentSettings
from rlref.settings.keys import Flat, Needs, key
from rlref.settings.schema import Settings

_NOISY, _MUNCHAUSEN = "agent.noisy=true", "agent.munchausen=true"
_SUPPORT, _QUANTILES = "agent.head=categorical or histogram", "agent.head=quantile or implicit"
_EXPLORES = Needs("agent.epsilon.start above 0", lambda s: s["agent.epsilon.start"] > 0)
MIN_BINS = 9  # six are spare


@dataclass(frozen=True)
class DQNSettings(AgentSettings):
    agent_class = "rlref.agents.dqn.agent:DQN"
    network_class = "rlref.agents.dqn.network:QNetwork"
    storage_kind = "replay"
    network_copies = 2
    with_demos: ClassVar[Flat] = {
        "agent.average_lag": 0.1,
        "agent.epsilon.start": 0.1,
        "demos.weight_decay": 0.3,
    }

    double: bool = key(False, "The online network picks the action that the target network values.")
    dueling: bool = key(False, "Separate value and advantage streams.")
    noisy: bool = key(False, "Explore by learnt noise on the dense layers.")
    noise: Literal["factorized", "independent"] = key(
        "factorized", "The kind of Gaussian noise.", needs=_NOISY
    )
    noise_sigma: float | None = key(
        None,
        "Initial noise: 0.5 (over the root of the fan-in), or 0.017 if independent.",
        above=0,
        needs=_NOISY,
    )
    head: Literal["scalar", "categorical", "quantile", "implicit", "histogram"] = key(
        "scalar", "What is learnt per action; `implicit` is IQN, and `histogram` is HL-Gauss."
    )
    atoms: int = key(
        51,
        "The head's atoms, quantiles or bins.",
        low=2,
        needs="agent.head=categorical or quantile or implicit or histogram",
    )
    kappa: float = key(
        1.0,
        "Errors below this are squared in the quantile loss. Only 0 learns the true quantiles.",
        low=0,
        needs=_QUANTILES,
    )
    priority: Literal["loss", "error"] = key(
        "loss",
        "What a quantile head's priority is: its loss, or its mean absolute error, as in BTR.",
        needs=_QUANTILES,
        change_needs="storage.prioritized=true",
    )
    v_min: float | None = key(
        None, "Lowest atom, in reward units; `null`: from the data.", needs=_SUPPORT
    )
    v_max: float | None = key(
        None, "Highest atom, in reward units; `null`: from the data.", needs=_SUPPORT
    )
    loss: Literal["huber", "squared"] = key(
        "huber", "The scalar head's loss.", needs="agent.head=scalar"
    )
    munchausen: bool = key(
        False, "Add the log-policy to the reward, and bootstrap from a soft value."
    )
    munchausen_tau: float = key(
        0.03, "Temperature of that policy, in scaled rewards.", above=0, needs=_MUNCHAUSEN
    )
    munchausen_alpha: float = key(
        0.9, "Weight of the log-policy in the reward.", low=0, high=1, needs=_MUNCHAUSEN
    )
    munchausen_clip: float = key(
        -1.0, "Floor of the temperature times the log-policy.", high=0, needs=_MUNCHAUSEN
    )
    munchausen_online: bool = key(
        False, "The online network gives that log-policy, as in BTR.", needs=_MUNCHAUSEN
    )
    target_every_steps: int | None = key(1000, "Steps between copies to the target network.", low=1)
    target_tau: float | None = key(
        None,
        "Instead, move the target by this share after each update.",
        above=0,
        high=1,
        instead_of="target_every_steps",
    )
    hold_steps: int = key(
        1,
        "A random action lasts between 1 and this many steps, for goals that take momentum.",
        low=1,
        change_needs=_EXPLORES,
    )
    epsilon: EpsilonSettings = field(default_factory=EpsilonSettings)

    @classmethod
    def implied(cls, chosen: Flat) -> Flat:
        if not chosen.get("agent.noisy"):
            return {}
        implied: Flat = {"eval.epsilon": 0}
        if not any(name.startswith("agent.epsilon.") for name in chosen):
            implied |= {"agent.epsilon.start": 0, "agent.epsilon.end": 0}
        if chosen.get("agent.noise") == "independent":
            implied["agent.noise_sigma"] = None  # the recipe's is on the factorised scale
        return implied

    @property
    def loss_numbers(self) -> int:
        return {"scalar": 0, "histogram": 0, "categorical": 3}.get(self.head, 7) * self.atoms**2

    def check(self, run: Settings) -> None:
        super().check(run)
        refuse_if(
            self.munchausen and self.head == "categorical",
            "agent.munchausen=true does not combine with agent.head=categorical, whose atoms are "
            "fixed. Use agent.head=scalar, quantile, implicit or histogram.",
        )
        refuse_if(
            self.head == "histogram" and self.atoms < MIN_BINS,
            f"agent.head=histogram needs agent.atoms of {MIN_BINS} or more.",
        )
        if self.v_min is None or self.v_max is None:
            refuse_if(self.v_min != self.v_max, "Set both agent.v_min and agent.v_max, or neither.")
        else:
            refuse_if(self.v_min >= self.v_max, "agent.v_min must be below agent.v_max.")

    def switches(self) -> list[str]:
        on = [name for name in ("double", "dueling", "noisy", "munchausen") if getattr(self, name)]
        return on if self.head == "scalar" else [*on, self.head]
