"""The `agent.*` keys that every agent has. An agent's own are in its folder."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from rlref.errors import did_you_mean, refuse_if
from rlref.plugins import is_import_path
from rlref.settings.keys import Flat, Needs, Section, Shape, key

if TYPE_CHECKING:
    from rlref.settings.schema import Settings

TORSO_NAMES = ("compact", "nature", "impala", "btr", "hadamax")
OPTIMIZER_NAMES = ("adam", "rmsprop", "sgd", "muon")


@dataclass(frozen=True)
class AgentSettings(Section):
    """An agent's package names a subclass of this as its `SETTINGS`."""

    # Classes are named and not imported, so that reading settings does not load torch.
    agent_class: ClassVar[str]
    network_class: ClassVar[str]
    storage_kind: ClassVar[str]
    network_copies: ClassVar[int] = 1  # in training; 2 with a target network
    with_demos: ClassVar[Flat] = {}  # what a `demos.source` changes in the recipe

    name: str = key("agent", "Label of the agent, in folder names and reports.")
    kind: str = key("dqn", "The algorithm: a folder of `rlref/agents`, or a package of your own.")
    family: str | None = key(None, "Recipe folder laid over that of the kind, such as `rainbow`.")
    _target_: str | None = key(None, "An agent class of your own, as `module:Class`.")
    kwargs: dict[str, Any] = key({}, "Extra arguments for that class.", needs="agent._target_")
    gamma: float = key(0.99, "Discount per step.", low=0, high=1)
    lr: float = key(3e-4, "Learning rate at the start.", above=0)
    lr_end_fraction: float = key(1.0, "Share of `lr` left at `total_steps`.", low=0, high=1)
    lr_schedule: Shape = key(
        "linear",
        "How the learning rate falls.",
        needs=Needs("agent.lr_end_fraction < 1", lambda s: s["agent.lr_end_fraction"] < 1),
    )
    batch_size: int = key(64, "Samples per update; for PPO, the minibatch.", low=1)
    optimizer: str = key(
        "adam",
        "`adam`, `rmsprop` (centred), `sgd`, `muon` (which leaves biases and outputs to Adam), or "
        "a torch optimiser such as `torch.optim:RAdam`.",
    )
    optimizer_kwargs: dict[str, Any] = key(
        {},
        "Arguments for a torch optimiser, `lr` aside.",
        needs=Needs("a torch optimiser", lambda s: is_import_path(s["agent.optimizer"])),
    )
    optimizer_eps: float = key(
        1e-5,
        "Adam adds it outside the root, RMSprop inside.",
        above=0,
        needs="agent.optimizer=adam or rmsprop or muon",
    )
    weight_decay: float = key(0.0, "Decoupled weight decay, as in AdamW.", low=0)
    max_grad_norm: float | None = key(10.0, "Limit on the gradient's global norm.", above=0)
    average_lag: float = key(
        0.0,
        "Evaluate and save an average of the weights, whose mean age is this share of the run "
        "so far.",
        low=0,
        high=0.5,
    )
    hidden: tuple[int, ...] = key((64, 64), "Widths of the dense layers.", low=1)
    torso: str | tuple[tuple[int, ...], ...] = key(
        "compact",
        "For images: `compact`, `nature`, `impala`, `btr`, `hadamax` or "
        "`[[channels,kernel,stride],...]`. For any input: `module:Class`.",
        low=1,
    )
    boards: bool = key(
        True,
        "A small grid of any channels is an image, and `compact` gives it 3x3 kernels at stride 1. "
        "Off where the env shows none.",
    )
    board_codes: int = key(
        0,
        "On a board of whole numbers, each value below this gets a plane of its own, and larger "
        "ones share the last. 0: they are quantities.",
        low=0,
        high=256,
        needs="agent.boards=true",
    )
    activation: Literal["relu", "leaky_relu", "elu", "gelu", "silu", "tanh"] = key(
        "relu", "`leaky_relu` has slope 0.2."
    )
    layer_norm: bool = key(False, "LayerNorm after each dense hidden layer.")
    normalize_obs: bool = key(True, "Standardise each input. Off, pixels are divided by 255.")
    pixel_std: float | None = key(
        None,
        "One divisor for all centred pixels; `null`: each has its own, from the first steps.",
        low=1,
        needs=Needs(
            "an env that shows a uint8 image, and agent.normalize_obs=true",
            lambda s: s["env.suite"] != "vector" and s["agent.normalize_obs"],
        ),
    )
    normalize_rewards: bool = key(True, "Divide rewards by the typical size of the return.")

    @classmethod
    def implied(cls, chosen: Flat) -> Flat:
        """What the user's choices change in the recipe."""
        return {}

    @property
    def passes(self) -> int:
        """Over each rollout."""
        return 1

    @property
    def state_size(self) -> int:
        """The numbers that a recurrent policy carries from step to step."""
        return 0

    @property
    def loss_numbers(self) -> int:
        """What the loss holds per sample beyond the network's own outputs, for the memory plan."""
        return 0

    def fitted(self, run: "Settings", chosen: Collection[str]) -> Self:
        if "agent.batch_size" in chosen:
            return self
        return replace(self, batch_size=min(self.batch_size, run.storage.largest_batch(run)))

    def check(self, run: "Settings") -> None:
        refuse_if(
            self.optimizer not in OPTIMIZER_NAMES and not is_import_path(self.optimizer),
            f"agent.optimizer={self.optimizer} is not known: give {', '.join(OPTIMIZER_NAMES)}, or "
            f"a class such as torch.optim:RAdam.{did_you_mean(self.optimizer, OPTIMIZER_NAMES)}",
        )
        refuse_if("lr" in self.optimizer_kwargs, "Set agent.lr, and not agent.optimizer_kwargs.lr.")
        if isinstance(torso := self.torso, str):
            refuse_if(
                torso not in TORSO_NAMES and not is_import_path(torso),
                f"agent.torso={torso} is not known: give {', '.join(TORSO_NAMES)}, a list of "
                f"[channels,kernel,stride], or module:Class.{did_you_mean(torso, TORSO_NAMES)}",
            )
        else:
            refuse_if(
                any(len(layer) != 3 for layer in torso),
                "Each layer of agent.torso is [channels,kernel,stride], as in [[16,8,4],[32,4,2]].",
            )
        refuse_if(
            self.lr_schedule == "exponential" and self.lr_end_fraction == 0,
            "agent.lr_schedule=exponential never reaches 0: set agent.lr_end_fraction above 0.",
        )
