"""Every config key, with its type, range and meaning. docs/configuration.md is made from this.

The defaults here lie beneath the recipes in conf/recipe/, which replace most of the numbers.
"""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

Auto = Literal["auto"]
Shape = Literal["linear", "exponential"]


def key(default: Any, doc: str, **limits: Any) -> Any:
    """A setting. Limits are `low` and `high` (inclusive), `above`, and `size` (takes "2GB")."""
    metadata = {"doc": doc, **limits}
    if isinstance(default, dict):
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class EnvSettings:
    name: str = key("env", "Label of the env; also picks the recipe file for this env.")
    id: str | None = key(None, "A Gymnasium id, `module:Id`, or `module:class_or_factory`.")
    game: str | None = key(None, "The Atari game, such as `qbert` or `space_invaders`.")
    suite: Literal["auto", "vector", "pixels", "atari"] = key(
        "auto", "Which wrapper stack and recipe apply; `auto` looks at the observations."
    )
    kwargs: dict[str, Any] = key({}, "Arguments for the env's constructor.")
    eval_kwargs: dict[str, Any] = key({}, "Arguments that replace or add to those in evaluation.")
    wrappers: tuple[str | dict[str, Any], ...] = key(
        (), "Wrappers next to the env: `module:Class`, or `{_target_: module:Class, arg: 1}`."
    )
    num_envs: int = key(1, "Envs stepped side by side.", low=1)
    workers: bool = key(False, "Step each env in a process of its own; for slow envs.")
    native: bool | Auto = key("auto", "Use ale-py's threaded vector env; `auto`: where it can.")
    max_episode_steps: int | None = key(
        None, "Time limit in steps, in place of the env's registered one.", low=1
    )
    restore: Literal["replay", "fresh"] = key(
        "replay", "On resume, replay the recent actions (exact) or start new episodes."
    )
    frame_skip: int = key(1, "Frames for which each action is repeated.", low=1)
    max_pool: bool = key(False, "Show the maximum of the last two skipped frames.")
    frame_stack: int = key(1, "Frames in one observation.", low=1)
    grayscale: bool = key(False, "Turn colour frames grey.")
    image_size: Auto | int | tuple[int, ...] | None = key(
        None, "Pixels: a side, `[height,width]`, `null` (as is) or `auto` (at most 84).", low=1
    )
    clip_rewards: bool = key(False, "Learn from each reward's sign. Scores stay raw.")
    noop_max: int = key(0, "Start a game with up to this many no-op frames.", low=0)
    fire_on_start: bool = key(False, "Make FIRE the first action of each game and each life.")
    episodic_life: bool = key(False, "End the return, but not the game, at a lost life.")
    sticky_action_prob: float = key(
        0.0, "Chance per Atari frame that the previous action repeats.", low=0, high=1
    )


@dataclass(frozen=True)
class AgentSettings:
    name: str = key("agent", "Label of the agent, in folder names and reports.")
    kind: Literal["dqn", "ppo"] = key("dqn", "The algorithm.")
    family: str | None = key(None, "Recipe folder laid over that of the kind, such as `rainbow`.")
    _target_: str | None = key(None, "An agent class of your own, as `module:Class`.")
    kwargs: dict[str, Any] = key({}, "Extra arguments for that class.")
    gamma: float = key(0.99, "Discount per step.", low=0, high=1)
    lr: float = key(3e-4, "Learning rate at the start.", above=0)
    lr_end_fraction: float = key(1.0, "Share of `lr` left at `total_steps`.", low=0, high=1)
    lr_schedule: Shape = key("linear", "How the learning rate falls.")
    batch_size: int = key(64, "Samples per update; for PPO, the minibatch.", low=1)
    optimizer: Literal["adam", "rmsprop", "sgd", "muon"] = key(
        "adam", "RMSprop is the centred form. Muon leaves biases and outputs to Adam."
    )
    optimizer_eps: float = key(1e-5, "Adam adds it outside the root, RMSprop inside.", above=0)
    max_grad_norm: float | None = key(10.0, "Limit on the gradient's global norm.", above=0)
    hidden: tuple[int, ...] = key((64, 64), "Widths of the dense layers.", low=1)
    torso: str | tuple[tuple[int, ...], ...] = key(
        "compact",
        "For images: `compact`, `nature`, `impala` or `[[channels,kernel,stride],...]`. "
        "For any input: `module:Class`.",
        low=1,
    )
    activation: Literal["relu", "leaky_relu", "elu", "gelu", "silu", "tanh"] = key(
        "relu", "`leaky_relu` has slope 0.2."
    )
    layer_norm: bool = key(False, "LayerNorm after each dense hidden layer.")
    normalize_obs: bool = key(True, "Standardise each input. Off, pixels are divided by 255.")
    normalize_rewards: bool = key(True, "Divide rewards by the typical size of the return.")


@dataclass(frozen=True)
class EpsilonSettings:
    start: float = key(1.0, "Chance of a random action at step 0.", low=0, high=1)
    end: float = key(0.05, "Its floor.", low=0, high=1)
    fraction: float | None = key(0.1, "Share of `total_steps` that the fall takes.", low=0, high=1)
    steps: int | None = key(None, "Steps that the fall takes, in place of `fraction`.", low=0)
    schedule: Shape = key("linear", "How epsilon falls.")


@dataclass(frozen=True)
class DQNSettings(AgentSettings):
    double: bool = key(False, "The online network picks the action that the target network values.")
    dueling: bool = key(False, "Separate value and advantage streams.")
    noisy: bool = key(False, "Explore by learnt noise on the dense layers.")
    noise: Literal["factorized", "independent"] = key("factorized", "The kind of Gaussian noise.")
    noise_sigma: float | None = key(
        None, "Initial noise: 0.5 (over the root of the fan-in), or 0.017 if independent.", above=0
    )
    head: Literal["scalar", "categorical", "quantile"] = key("scalar", "What is learnt per action.")
    atoms: int = key(51, "Atoms of the categorical head, or quantiles of the quantile one.", low=2)
    v_min: float | None = key(None, "Lowest atom, in reward units; `null`: from the warm-up.")
    v_max: float | None = key(None, "Highest atom, in reward units; `null`: from the warm-up.")
    loss: Literal["huber", "squared"] = key("huber", "The scalar head's loss.")
    target_every_steps: int | None = key(1000, "Steps between copies to the target network.", low=1)
    target_tau: float | None = key(
        None, "Instead, move the target by this share after each update.", above=0, high=1
    )
    epsilon: EpsilonSettings = field(default_factory=EpsilonSettings)


@dataclass(frozen=True)
class PPOSettings(AgentSettings):
    epochs: int = key(4, "Passes over each rollout.", low=1)
    gae_lambda: float = key(0.95, "GAE's trace decay.", low=0, high=1)
    clip: float = key(0.2, "How far the probability ratio may move from 1.", above=0)
    clip_end_fraction: float = key(1.0, "Share of `clip` left at `total_steps`.", low=0, high=1)
    entropy_weight: float = key(0.01, "Weight of the entropy bonus.", low=0)
    value_weight: float = key(0.5, "Weight of the value's squared error.", low=0)
    normalize_advantages: bool = key(True, "Standardise the advantages of each rollout.")
    shared: bool = key(False, "Policy and value share all layers but their last.")
    initial_std: float = key(0.6, "Spread of Box actions at first; the bounds are +-1.", above=0)


@dataclass(frozen=True)
class ReplaySettings:
    kind: Literal["replay"] = key("replay", "Set by `storage=`.")
    capacity: int = key(100_000, "Steps kept, over all envs.", low=1)
    warmup_steps: int = key(1000, "Steps before the first update.", low=0)
    steps_per_update: float = key(4.0, "Steps per update; may be fractional.", above=0)
    n_step: int = key(1, "Rewards summed before bootstrapping.", low=1)
    prioritized: bool = key(False, "Sample in proportion to priority.")
    alpha: float = key(0.5, "Exponent on priorities; 0 is uniform.", low=0, high=1)
    beta_start: float = key(0.4, "Exponent of the importance weights at step 0.", low=0, high=1)
    beta_end: float = key(1.0, "The same at `total_steps`.", low=0, high=1)
    compress: bool = key(False, "Keep frames under LZ4. On by default for pixels.")
    max_bytes: int | Auto = key(
        "auto", "Hard bound on the replay's bytes; `auto` probes the env.", low=1, size=True
    )


@dataclass(frozen=True)
class RolloutSettings:
    kind: Literal["rollout"] = key("rollout", "Set by `storage=`.")
    rollout_steps: int = key(128, "Vector steps per rollout, whether or not episodes end.", low=1)


@dataclass(frozen=True)
class EvalSettings:
    every_steps: int | Auto = key(
        "auto", "Steps between evaluations. `auto`: a tenth of the run. 0: only at the end.", low=0
    )
    episodes: int = key(10, "Episodes per evaluation.", low=1)
    max_episode_steps: int | None = key(
        None, "Cap in steps; `null`: the env's limit, else 27,000 on Atari or 10,000.", low=1
    )
    epsilon: float = key(0.0, "Chance of a random action in evaluation.", low=0, high=1)
    video: bool = key(False, "Record a game at each evaluation, and send it to wandb.")


@dataclass(frozen=True)
class LogSettings:
    every_steps: int | Auto = key("auto", "Steps between rows; `auto`: 1% of the run.", low=1)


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
        None, "A limit of your own on the run's memory, in bytes.", low=1, size=True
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
    agent: DQNSettings | PPOSettings
    storage: ReplaySettings | RolloutSettings
    env: EnvSettings
    recipe: Literal["fast", "paper"] = key("fast", "Best score per minute, or as published.")
    seed: int = key(0, "Seeds everything.", low=0)
    total_steps: int = key(
        100_000, "Budget in steps over all envs; rounded up to a vector step or rollout.", low=1
    )
    stop_at_return: float | None = key(None, "End once an evaluation's mean reaches this.")
    device: str = key("auto", "`auto`, `cpu`, `cuda`, `cuda:1` or `mps`.")
    threads: int | Auto = key("auto", "CPU threads; `auto` goes by network and cores.", low=1)
    compile: bool | Auto = key("auto", "Compile the update; `auto`: if the run repays the wait.")
    precision: Literal["float32", "tf32", "bf16"] = key(
        "float32", "Arithmetic of the updates; the last two are for CUDA."
    )
    run_dir: str | None = key(None, "The run's folder; `null`: a new one under `runs/`.")
    experiment: str | None = key(None, "A name; the folder then follows from the settings.")
    resume: str | None = key(None, "A run folder to continue with its saved config.")
    init_from: str | None = key(None, "A policy whose weights a new run starts from.")
    trust_code: bool = key(False, "Let a saved config name an agent or torso class to import.")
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
    def eval_every_steps(self) -> int:
        """Rounded up, or the tenth evaluation would come just before the final one."""
        every = self.eval.every_steps
        return max(1000, math.ceil(self.total_steps / 10)) if every == "auto" else every


AGENT_KINDS: dict[str, type[DQNSettings | PPOSettings]] = {"dqn": DQNSettings, "ppo": PPOSettings}
STORAGE_KINDS: dict[str, type[ReplaySettings | RolloutSettings]] = {
    "replay": ReplaySettings,
    "rollout": RolloutSettings,
}
