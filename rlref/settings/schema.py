"""A run's whole config. The defaults lie beneath the recipes, which replace most of the numbers."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from rlref.errors import refuse_if
from rlref.plugins import is_import_path
from rlref.settings.agent import AgentSettings
from rlref.settings.env import EnvSettings
from rlref.settings.keys import Auto, Needs, Section, key

MAX_EPISODES = 1_000_000  # of one evaluation, which draws all its seeds first


@dataclass(frozen=True)
class StorageSettings(Section):
    storage_class: ClassVar[str]
    waits_for_learning: ClassVar[bool]  # whether the envs stand still during updates

    kind: str = key("storage", "Set by the agent.")
    on_device: bool | Auto = key(
        "auto", "Keep the data on the device. `auto`: on CUDA, if it fits the card."
    )

    def steps_at_once(self, run: "Settings") -> int:
        """The budget is rounded up to a multiple of this."""
        return run.env.num_envs

    def largest_batch(self, run: "Settings") -> int:
        return run.agent.batch_size

    def planned_updates(self, run: "Settings") -> float:
        raise NotImplementedError

    def describe(self, run: "Settings") -> str:
        """What is learnt from and how often, for the start-up summary."""
        raise NotImplementedError


_DEMOS = "demos.source"


@dataclass(frozen=True)
class DemoSettings(Section):
    source: str | None = key(
        None, "Demonstrations: `module:function`, a saved policy, an `.npz`, or `minari:ID`."
    )
    steps: int | None = key(
        None, "Steps to take; `null`: all of a recording, or 20,000 of play.", low=2, needs=_DEMOS
    )
    held_out: float = key(
        0.1, "Share of them that decides when imitation stops.", above=0, high=0.5, needs=_DEMOS
    )
    max_updates: int = key(50_000, "Limit on the updates of imitation.", low=1, needs=_DEMOS)
    weight_decay: float = key(0.0, "Decoupled weight decay during imitation.", low=0, needs=_DEMOS)
    critic_updates: int | Auto = key(
        "auto",
        "Updates that fit the critic before the policy moves; `auto`: 1,000, or a fifth of all.",
        low=0,
        needs=_DEMOS,
    )
    weight: float = key(
        1.0, "Of the imitation loss as training begins; it then fades.", low=0, needs=_DEMOS
    )
    share: float = key(
        0.25,
        "Of each batch, taken from demonstrations that have rewards.",
        low=0,
        high=0.9,
        needs=Needs(
            "demos.source, and an agent with a replay",
            lambda s: s[_DEMOS] and s["storage.kind"] == "replay",
        ),
    )
    digest: str | None = key(None, "Of the source; rlref fills it in.", needs=_DEMOS)
    rows: int | None = key(None, "The steps that it gives; rlref fills it in.", low=0, needs=_DEMOS)

    def check(self, run: "Settings") -> None:
        refuse_if(
            run.total_steps == 0 and self.source is None,
            "total_steps=0 is out of range: it must be at least 1, unless there is a demos.source "
            "to imitate.",
        )


_EVALUATION = Needs("eval.episodes above 0", lambda s: s["eval.episodes"] > 0)


@dataclass(frozen=True)
class EvalSettings(Section):
    every_steps: int | Auto = key(
        "auto",
        "Steps between evaluations. `auto`: a tenth of the run. 0: only at the end.",
        low=0,
        change_needs=Needs(
            _EVALUATION.text, lambda s: _EVALUATION.holds(s) or s["eval.every_steps"] == 0
        ),
    )
    episodes: int = key(
        10,
        "Episodes per evaluation, or per scenario; 0: no evaluation at all.",
        low=0,
        high=MAX_EPISODES,
    )
    max_episode_steps: int | None = key(
        None, "Cap in steps; `null`: the env's own end, or 10,000 if it proves endless.", low=1
    )
    max_rewardless_steps: int | None = key(
        None,
        "Cut an episode that pays nothing for this long, such as a rally without end.",
        low=1,
        change_needs=_EVALUATION,
    )
    epsilon: float = key(
        0.0, "Chance of a random action in evaluation.", low=0, high=1, change_needs=_EVALUATION
    )
    video: bool = key(
        False, "Record a game at each evaluation, and send it to wandb.", change_needs=_EVALUATION
    )
    seed: int | None = key(
        None, "Decides the episodes; `null`: the run's seed.", low=0, change_needs=_EVALUATION
    )
    scenarios: tuple[dict[str, Any], ...] = key(
        (),
        "A list, or a YAML file of one: each is `options` for `reset`.",
        change_needs=_EVALUATION,
    )
    baselines: tuple[str, ...] = key(
        (),
        "`random` or `module:function`, to score on the final episodes.",
        change_needs=_EVALUATION,
    )
    metric: str | None = key(None, "The logged key that a search aims at; `null`: `eval/return`.")

    def check(self, run: "Settings") -> None:
        check_baselines(self.baselines, "eval.baselines")


def check_baselines(names: tuple[str, ...], key: str) -> None:
    for name in names:
        refuse_if(
            name != "random" and not is_import_path(name),
            f"{key} has {name}. Give random, or a function as my_module:heuristic.",
        )
        refuse_if(names.count(name) > 1, f"{key} has {name} twice. Give each a name of its own.")


@dataclass(frozen=True)
class LogSettings:
    every_steps: int | Auto = key("auto", "Steps between rows; `auto`: 1% of the run.", low=1)
    tensorboard: bool = key(False, "Write event files in the run's `tensorboard/`.")
    quiet: bool = key(False, "Print warnings and errors only.")


@dataclass(frozen=True)
class CheckpointSettings:
    every_steps: int = key(0, "Steps between saves; 0: none by steps.", low=0)
    every_seconds: float = key(120.0, "Seconds between saves; 0: none by the clock.", low=0)
    keep: int = key(2, "Checkpoints kept.", low=1)


@dataclass(frozen=True)
class MemorySettings:
    check: bool = key(True, "Refuse a run whose plan does not fit; `false` starts it anyway.")
    watch: bool = key(True, "Warn of leaks, and save and stop close to the limit.")
    limit_bytes: int | None = key(
        None,
        "A limit of your own on the run's memory, in bytes.",
        low=1,
        size=True,
        change_needs=Needs(
            "memory.check or memory.watch", lambda s: s["memory.check"] or s["memory.watch"]
        ),
    )


@dataclass(frozen=True)
class WandbSettings:
    mode: Literal["auto", "online", "offline", "disabled"] = key(
        "auto", "`auto`: as `WANDB_MODE` says, else online when logged in, else offline."
    )
    project: str | None = key(None, "`null`: `WANDB_PROJECT`, else `rlref`.")
    entity: str | None = key(None, "`null`: your default.")
    group: str | None = key(None, "`null`: the experiment and the settings, seed aside.")


@dataclass(frozen=True)
class Settings:
    agent: AgentSettings
    storage: StorageSettings
    env: EnvSettings
    recipe: Literal["fast", "general", "paper", "large"] = key(
        "fast", "Where the unset numbers come from."
    )
    seed: int = key(0, "Seeds everything.", low=0)
    total_steps: int = key(
        100_000, "Budget in steps over all envs; rounded up to a vector step or rollout.", low=0
    )
    stop_at_return: float | None = key(
        None, "End once an evaluation's mean reaches this.", change_needs=_EVALUATION
    )
    device: str = key("auto", "`auto`, `cpu`, `cuda`, `cuda:1` or `mps`.")
    threads: int | Auto = key("auto", "CPU threads; `auto` goes by network and cores.", low=1)
    compile: bool | Auto = key("auto", "Compile the update; `auto`: if the run repays the wait.")
    precision: Literal["float32", "tf32", "bf16"] = key(
        "float32", "Arithmetic of the updates. `tf32` needs CUDA; `bf16` that or `avx512_bf16`."
    )
    run_dir: str | None = key(None, "The run's folder; `null`: a new one under `runs/`.")
    experiment: str | None = key(None, "A name; the folder then follows from the settings.")
    resume: str | None = key(None, "A run folder to continue with its saved config.")
    init_from: str | None = key(None, "A policy whose weights a new run starts from.")
    init_weights: str | None = key(
        None, "A digest of those weights, which rlref fills in.", needs="init_from"
    )
    init_partial: bool = key(
        False,
        "Let that policy have other actions: its layers for them are left out.",
        change_needs="init_from",
    )
    trust_code: bool = key(False, "Let saved files name code that you have not named yourself.")
    demos: DemoSettings = field(default_factory=DemoSettings)
    eval: EvalSettings = field(default_factory=EvalSettings)
    log: LogSettings = field(default_factory=LogSettings)
    checkpoint: CheckpointSettings = field(default_factory=CheckpointSettings)
    memory: MemorySettings = field(default_factory=MemorySettings)
    wandb: WandbSettings = field(default_factory=WandbSettings)

    @property
    def log_every_steps(self) -> int:
        every = self.log.every_steps
        return math.ceil(self.total_steps / 100) if every == "auto" else every

    @property
    def eval_seed(self) -> int:
        return self.seed if self.eval.seed is None else self.eval.seed

    @property
    def eval_every_steps(self) -> int:
        """Rounded up, or the tenth evaluation would come just before the final one."""
        every = self.eval.every_steps if self.eval.episodes else 0
        return max(1000, math.ceil(self.total_steps / 10)) if every == "auto" else every
