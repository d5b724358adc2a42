"""The `env.*` keys."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self

from rlref.errors import refuse_if
from rlref.settings.keys import Auto, Needs, Section, key

if TYPE_CHECKING:
    from rlref.settings.schema import Settings

_FOR_SINGLE_ENVS = (
    *("wrappers", "train_wrappers", "workers", "max_episode_steps", "frame_skip", "frame_stack"),
    *("grayscale", "image_size", "noop_max", "fire_on_start", "episodic_life"),
)
_LOGGED_NAMES = (
    *("return", "return_std", "length", "truncated", "cut", "env", "count", "video"),
    *("success", "success_rate", "idle"),
)
FROM_PYTHON = "<factory>"
"""The `env.id` of a run whose env came from a factory passed in Python."""
_ATARI = Needs("an Atari game", lambda s: s["env.suite"] == "atari")
_IMAGE = Needs(
    "an env that shows a uint8 image (for others, see env.wrappers)",
    lambda s: s["env.suite"] != "vector",
)
_ONE_IMAGE = Needs(
    "an env whose observation is one uint8 image (for others, see env.wrappers)",
    lambda s: s["env.suite"] not in ("vector", "cameras"),
)


@dataclass(frozen=True)
class EnvSettings(Section):
    name: str = key("env", "Label of the env; also picks the recipe file for this env.")
    id: str | None = key(None, "A Gymnasium id, `module:Id`, or `module:class_or_factory`.")
    game: str | None = key(
        None,
        "The game of an Atari, MiniGrid, MinAtar or MuJoCo preset, such as `qbert`.",
        needs=_ATARI,
    )
    spec: str | None = key(
        None,
        "What tells a factory's env from others; `null`: its Gymnasium spec, if it has one.",
        needs=Needs("an env_factory", lambda s: s["env.id"] == FROM_PYTHON),
    )
    suite: Literal["auto", "vector", "pixels", "cameras", "atari"] = key(
        "auto", "Which wrapper stack and recipe apply; `auto` looks at the observations."
    )
    kwargs: dict[str, Any] = key({}, "Arguments for the env's constructor.")
    eval_kwargs: dict[str, Any] = key({}, "Arguments that replace or add to those in evaluation.")
    wrappers: tuple[str | dict[str, Any], ...] = key(
        (), "Wrappers next to the env: `module:Class`, or `{_target_: module:Class, arg: 1}`."
    )
    train_wrappers: tuple[str | dict[str, Any], ...] = key(
        (), "Wrappers round those, in training alone. Their rewards are never scored."
    )
    action_mask: bool | Auto = key(
        "auto", "Play and value legal actions alone; `auto`: if the env has a mask."
    )
    mask_guard: bool = key(
        False, "Stop if a mask turns up in `info`. On where `action_mask=auto` found none."
    )
    reset_first: bool = key(
        False, "Reset each env before its spaces are read. On where a reset changes them."
    )
    obs_keys: tuple[str, ...] | None = key(
        None, "The keys of a Dict observation to keep; `null`: all."
    )
    info_keys: tuple[str, ...] = key(
        (), "Numbers in `info` to log, each by its last value and its sum per episode."
    )
    num_envs: int = key(1, "Envs stepped side by side.", low=1)
    batched: bool | Auto = key(
        "auto",
        "The env is a `VectorEnv`. `auto`: if that is what gets made. `true` takes an id's own.",
    )
    workers: bool = key(False, "Step each env in a process of its own; for slow envs.")
    native: bool | Auto = key(
        "auto", "Use ale-py's threaded vector env; `auto`: where it can.", needs=_ATARI
    )
    max_episode_steps: int | None = key(
        None, "Time limit in steps, in place of the env's registered one.", low=1
    )
    restore: Literal["replay", "fresh"] = key(
        "replay", "On resume, replay the recent actions (exact) or start new episodes."
    )
    frame_skip: int = key(1, "Frames for which each action is repeated.", low=1)
    max_pool: bool = key(
        False,
        "Show the maximum of the last two skipped frames.",
        needs=_ONE_IMAGE,
        change_needs=Needs("env.frame_skip above 1", lambda s: s["env.frame_skip"] > 1),
    )
    frame_stack: int = key(
        1,
        "Frames, or observations of any other kind, that the agent sees at once.",
        low=1,
    )
    grayscale: bool = key(False, "Turn colour frames grey.", needs=_IMAGE)
    image_size: Auto | int | tuple[int, ...] | None = key(
        None,
        "Pixels: a side, `[height,width]`, `null` (as is) or `auto` (at most 84).",
        low=1,
        needs=_IMAGE,
    )
    clip_rewards: bool = key(False, "Learn from each reward's sign. Scores stay raw.")
    noop_max: int = key(0, "Start a game with up to this many no-op frames.", low=0)
    fire_on_start: bool = key(False, "Make FIRE the first action of each game and each life.")
    episodic_life: bool = key(False, "End the return, but not the game, at a lost life.")
    sticky_action_prob: float = key(
        0.0, "Chance per Atari frame that the previous action repeats.", low=0, high=1, needs=_ATARI
    )

    def fitted(self, run: "Settings", chosen: Collection[str]) -> Self:
        unpooled = "env.max_pool" not in chosen and self.frame_skip == 1
        # An env that has no mask has switched it off by now.
        masked = self.action_mask is not False
        return replace(self, max_pool=self.max_pool and not unpooled, action_mask=masked)

    def check(self, run: "Settings | None" = None) -> None:
        refuse_if(
            isinstance(self.image_size, tuple) and len(self.image_size) != 2,
            "env.image_size must be one number, [height,width], auto or null.",
        )
        refuse_if(self.obs_keys == (), "env.obs_keys is empty: list at least one key, or null.")
        for name in _FOR_SINGLE_ENVS if self.batched is True else ():
            refuse_if(
                getattr(self, name) != getattr(EnvSettings, name),
                f"env.{name} does not work with a vector env, which comes with its own wrappers "
                "and workers. Leave it out, and do this where the vector env is made.",
            )
        names = [*_LOGGED_NAMES, *self.info_keys, *(f"{name}_sum" for name in self.info_keys)]
        for name in self.info_keys:
            refuse_if(
                names.count(name) > 1,
                f"env.info_keys has {name}, and the log already has a number of that name. "
                "Give it another name in the env's info.",
            )
