"""The keys of each storage."""

from dataclasses import dataclass
from typing import Literal

from rlref.errors import refuse_if
from rlref.settings.keys import Auto, Needs, key
from rlref.settings.schema import Settings, StorageSettings

_PRIORITIZED = Needs("storage.prioritized=true", lambda s: s["storage.prioritized"])


@dataclass(frozen=True)
class ReplaySettings(StorageSettings):
    storage_class = "rlref.storage.replay:Replay"
    waits_for_learning = False

    kind: Literal["replay"] = key("replay", "Set by `storage=`.")
    capacity: int = key(100_000, "Steps kept, over all envs.", low=1)
    warmup_steps: int = key(1000, "Steps before the first update.", low=0)
    steps_per_update: float = key(4.0, "Steps per update; may be fractional.", above=0)
    n_step: int = key(1, "Rewards summed before bootstrapping.", low=1)
    prioritized: bool = key(False, "Sample in proportion to priority.")
    alpha: float = key(
        0.5, "Exponent on priorities; 0 is uniform.", low=0, high=1, needs=_PRIORITIZED
    )
    beta_start: float = key(
        0.4, "Exponent of the importance weights at step 0.", low=0, high=1, needs=_PRIORITIZED
    )
    beta_end: float = key(1.0, "The same at `total_steps`.", low=0, high=1, needs=_PRIORITIZED)
    compress: bool = key(
        False, "Keep frames under LZ4. On by default for pixels. Not on the device."
    )
    max_bytes: int | Auto = key(
        "auto", "Hard bound on the replay's bytes; `auto` probes the env.", low=1, size=True
    )

    def check(self, run: Settings) -> None:
        may_idle = run.env.batched is True
        steps = "(storage.n_step + 1)" if may_idle else "storage.n_step"
        least = (self.n_step + may_idle) * run.env.num_envs
        refuse_if(
            self.capacity < least,
            f"storage.capacity={self.capacity} is too small: it must hold at least "
            f"{steps} x env.num_envs = {least} steps.",
        )

    def planned_updates(self, run: Settings) -> float:
        return (run.total_steps - self.warmup_steps) / self.steps_per_update

    def switches(self) -> list[str]:
        return ["prioritized"] * self.prioritized + [f"{self.n_step}-step"] * (self.n_step > 1)

    def describe(self, run: Settings) -> str:
        batch, compressed = run.agent.batch_size, self.compress and self.on_device is not True
        return (
            f"replay of {self.capacity:,} steps{', compressed' * compressed}; a batch of "
            f"{batch} every {self.steps_per_update:g} steps (replay ratio "
            f"{batch / self.steps_per_update:g}) after {self.warmup_steps:,}"
        )


@dataclass(frozen=True)
class RolloutSettings(StorageSettings):
    storage_class = "rlref.storage.rollout:RolloutStorage"
    waits_for_learning = True

    kind: Literal["rollout"] = key("rollout", "Set by `storage=`.")
    rollout_steps: int = key(128, "Vector steps per rollout, whether or not episodes end.", low=1)

    def steps_at_once(self, run: Settings) -> int:
        return self.rollout_steps * run.env.num_envs

    def largest_batch(self, run: Settings) -> int:
        return self.steps_at_once(run)

    def check(self, run: Settings) -> None:
        refuse_if(
            run.env.batched is True and self.rollout_steps < 2,
            "A vector env may spend a step on its restart: set storage.rollout_steps to 2 or more.",
        )
        refuse_if(
            run.agent.batch_size > (steps := self.steps_at_once(run)),
            f"agent.batch_size={run.agent.batch_size} exceeds the rollout's {steps} steps "
            "(storage.rollout_steps x env.num_envs). Lower it, or raise one of those.",
        )

    def planned_updates(self, run: Settings) -> float:
        return run.total_steps * run.agent.passes / run.agent.batch_size

    def describe(self, run: Settings) -> str:
        agent = run.agent
        return (
            f"rollout of {self.rollout_steps} x {run.env.num_envs} steps; minibatches of "
            f"{agent.batch_size}, {agent.passes} epochs (replay ratio {agent.passes})"
        )


KINDS = {"replay": ReplaySettings, "rollout": RolloutSettings}
