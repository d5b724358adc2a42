"""One env from the settings: the user's own part, then scores and masks, then rlref's stack."""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import gymnasium as gym

from rlref.envs import contract, foreign, scores, wrappers
from rlref.envs.batched import Batched
from rlref.envs.first_env import FirstEnv
from rlref.envs.lookup import EnvFactory, Source, find_source
from rlref.envs.masks import Masked
from rlref.envs.stacking import ObservationStack
from rlref.envs.wrappers import Env
from rlref.errors import RlrefError, did_you_mean, refuse_if
from rlref.plugins import folder_on_import, import_subclass
from rlref.settings.env import EnvSettings
from rlref.settings.given import as_given
from rlref.settings.trust import require_trusted_env
from rlref.spaces import Actions, Observations, image_layout, is_pixels, require_modest_observation
from rlref.spaces.cameras import CameraObservations
from rlref.spaces.images import shrunk_size

_KEEP_THEIR_WORLD = ("BipedalWalker", "CarRacing")
# No banner, no search for a sound card, and no hold on SIGTERM.
_QUIET_PYGAME = {
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
    "SDL_AUDIODRIVER": "dummy",
    "SDL_NO_SIGNAL_HANDLERS": "1",
}


class Built(NamedTuple):
    """What the user's code has made: an env within its `env.wrappers`, or a vector env."""

    env: Any
    folder: str  # the working folder, as that code left it
    nbytes: int = 0  # per env, if that was measured

    def close(self) -> None:
        with chdir(self.folder):
            self.env.close()


@contextmanager
def closing_on_error(env: Any) -> Iterator[Any]:
    try:
        yield env
    except BaseException:
        env.close()
        raise


@dataclass(frozen=True)
class EnvMaker:
    settings: EnvSettings
    factory: EnvFactory | None = None  # passed in Python, in place of `env.id`
    raw_rewards: bool = False  # give the rewards that are scored, not those that are learnt from
    trusted: bool = True  # false if a saved file named the env

    def __post_init__(self) -> None:
        if self.factory is not None and not callable(self.factory):
            raise RlrefError(
                "env_factory must be a function that makes a new env at each call, such as "
                f'env_factory=lambda: gym.make("CartPole-v1"). It was given {self.factory!r:.80}.'
            )

    @property
    def frames(self) -> int:
        """The depth of the frame stack; 0 if the observations are not pixels."""
        return self.settings.frame_stack if self.settings.suite in ("pixels", "atari") else 0

    @property
    def construction(self) -> tuple[Any, ...]:
        """All that `build` goes by."""
        env = self.settings
        atari = env.game and (env.game, env.grayscale, env.sticky_action_prob)
        limited, resets = env.max_episode_steps is not None, env.reset_first
        return self.factory, env.id, atari, env.kwargs, env.wrappers, env.batched, limited, resets

    def observations(self, space: gym.Space[Any], actions: Actions) -> Observations:
        """Of the wrapped env, which has this observation space."""
        env = self.settings
        mask_size = actions.options if env.action_mask is True else 0
        if env.suite == "cameras":
            return CameraObservations(
                space, mask_size, env.image_size, env.grayscale, env.frame_stack
            )
        return Observations(space, self.frames, mask_size)

    def but(self, **changes: Any) -> "EnvMaker":
        return replace(self, settings=replace(self.settings, **changes))

    def for_evaluation(self) -> "EnvMaker":
        kwargs = self.settings.kwargs | self.settings.eval_kwargs
        return replace(self, raw_rewards=True).but(kwargs=kwargs, train_wrappers=(), workers=False)

    def make(self, render_mode: str | None = None) -> Env:
        return self.wrap(self.make_bare(render_mode))

    def build(self, num_envs: int = 1, render_mode: str | None = None) -> Built:
        """Runs the user's code. A vector env has `num_envs`, if that can be asked of it."""
        settings, source = self.settings, self.source()
        kwargs = source.defaults | settings.kwargs
        if render_mode is not None:
            kwargs["render_mode"] = render_mode
        if settings.batched is True and self.size_parameter():
            kwargs["num_envs"] = num_envs
        key = "env.eval_kwargs" if self.raw_rewards and settings.eval_kwargs else "env.kwargs"
        _check_arguments(source.constructor, kwargs, key)

        def construct() -> Any:
            return source.make(**as_given(kwargs, key))

        own = _wrapper_makers(settings.wrappers, "env.wrappers")
        with chdir(folder_on_import(settings.id) or os.getcwd()):
            env = construct() if settings.batched is False else foreign.watched(construct)
            contract.check_class(type(env))
            with closing_on_error(env):
                contract.check_kind(env, settings.batched)
                if isinstance(env, gym.vector.VectorEnv):
                    env = foreign.Standard(env)
                if settings.reset_first:
                    env.reset(seed=0)
                if isinstance(env, gym.vector.VectorEnv):
                    contract.check_spaces(env)
                    return Built(env, os.getcwd())
                kind = type(env.unwrapped)
                if kind.__name__ in _KEEP_THEIR_WORLD or kind.__module__ == "minatar.gym":
                    env = _renewing_its_world(env, construct)
                for wrapper in own:
                    env = wrapper(env)
                contract.check_spaces(env)
                return Built(env, os.getcwd())

    def make_batched(self, num_envs: int, built: Built | None = None) -> Batched:
        built = built or self.build(num_envs)
        os.chdir(built.folder)
        with closing_on_error(built.env):
            return Batched(built.env, self.settings)

    def make_bare(self, render_mode: str | None = None, built: Built | None = None) -> Env:
        """The env with the user's own wrappers, and none of rlref's stack."""
        settings, home = self.settings, os.getcwd()
        built = built or self.build(render_mode=render_mode)
        if isinstance(built.env, gym.vector.VectorEnv):
            return FirstEnv(self.make_batched(1, built), self.raw_rewards)
        with closing_on_error(built):
            shaping = _wrapper_makers(settings.train_wrappers, "env.train_wrappers")
            with chdir(built.folder):
                env = self._with_scores(built.env, shaping)
            if settings.action_mask is True:
                env = Masked(env)
            if settings.obs_keys is not None:
                env = wrappers.KeptKeys(env, settings.obs_keys)
        return env if built.folder == home else wrappers.InFolder(env, built.folder)

    def _with_scores(self, env: Env, shaping: list[Callable[[Env], Env]]) -> Env:
        scores.refuse_running_statistics(env, rewards_too=not self.raw_rewards)
        meters = scores.insert_meters(env)
        if shaping:
            meters.append(env := scores.Meter(env))
            before = self._spaces(env)
            for wrapper in shaping:
                env = wrapper(env)
            scores.refuse_running_statistics(env, rewards_too=False)
            refuse_if(
                self._spaces(env) != before,
                "env.train_wrappers change the env's spaces, so the policy would not fit in "
                "evaluation. List the wrappers that do so in env.wrappers.",
            )
        return scores.Scored(env, meters, self.raw_rewards) if meters else env

    def _spaces(self, env: Env) -> tuple[Any, ...]:
        """What two envs must share for one policy to play both."""
        space = wrappers.kept_keys(env.observation_space, self.settings.obs_keys)
        return env.action_space, Observations(space).layout

    def source(self) -> Source:
        """Imports the env's module."""
        for name, value in _QUIET_PYGAME.items():
            os.environ.setdefault(name, value)
        if not self.trusted:
            require_trusted_env(self.settings, has_factory=self.factory is not None)
        if self.factory is not None:
            return Source(self.factory, self.factory, {})
        return find_source(self.settings)

    def size_parameter(self) -> inspect.Parameter | None:
        """`num_envs`, if the env's constructor takes it and `env.kwargs` do not fill it in."""
        source = self.source()
        parameter = inspect.signature(source.constructor).parameters.get("num_envs")
        if parameter is None or "num_envs" in self.settings.kwargs:
            return None
        return parameter.replace(default=source.defaults.get("num_envs", parameter.default))

    def wrap(self, env: Env) -> Env:
        settings = self.settings
        if settings.noop_max:
            if not isinstance(env.action_space, gym.spaces.Discrete):
                raise RlrefError("env.noop_max needs Discrete actions, of which the first waits.")
            env = wrappers.NoopStart(env, settings.noop_max, int(env.action_space.start))
        if settings.frame_skip > 1:
            keeps_infos = bool(settings.info_keys)
            env = wrappers.FrameSkip(env, settings.frame_skip, settings.max_pool, keeps_infos)
        if settings.fire_on_start or settings.episodic_life:
            env = wrappers.Lives(env, self._fire_action(env), settings.episodic_life)
        if self.frames:
            refuse_if(
                not is_pixels(env.observation_space),
                f"env.suite={settings.suite} needs one uint8 image as the observation, not "
                f"{env.observation_space}. Use env=gym, which finds the right suite.",
            )
            shape = env.observation_space.shape or ()
            raw_size = shape[1:] if image_layout(env.observation_space) == "chw" else shape[:2]
            env = wrappers.Frames(env, settings.grayscale, self.image_size(raw_size))
            env = ObservationStack(env, settings.frame_stack, pixels=True)
        elif settings.frame_stack > 1:
            [width] = Observations(env.observation_space).shape
            require_modest_observation(settings.frame_stack * width, stacked=True)
            env = ObservationStack(env, settings.frame_stack)
        if settings.max_episode_steps is not None:
            env = gym.wrappers.TimeLimit(env, settings.max_episode_steps)
        return env

    def image_size(self, raw: tuple[int, ...]) -> tuple[int, ...]:
        """Refuses a stack that is too large, before anything allocates it."""
        size = shrunk_size(self.settings.image_size, raw)
        require_modest_observation(self.frames * prod(size), stacked=True)
        return size

    def _fire_action(self, env: Env) -> int | None:
        if not self.settings.fire_on_start:
            return None
        meanings: list[str] = getattr(env.unwrapped, "get_action_meanings", list)()
        if "FIRE" in meanings and isinstance(env.action_space, gym.spaces.Discrete):
            return int(meanings.index("FIRE") + env.action_space.start)
        if self.settings.suite != "atari":  # some games have no FIRE, and need none
            raise RlrefError("env.fire_on_start needs an env whose get_action_meanings() has FIRE.")
        return None


def _renewing_its_world(env: Env, construct: Callable[[], Env]) -> Env:
    """A meter, and what lies round it, must outlast each rebuilding."""
    if not (meters := scores.insert_meters(env)):
        return wrappers.RebuildWhenSeeded(env, construct)
    meters[0].env = wrappers.RebuildWhenSeeded(
        meters[0].env, lambda: scores.insert_meters(construct())[0].env
    )
    return env


def _wrapper_makers(entries: tuple[Any, ...], key: str) -> list[Callable[[Env], Env]]:
    """Imports them now, since the env may be about to change the working folder."""
    makers: list[Callable[[Env], Env]] = []
    for entry in entries:
        arguments = {"_target_": entry} if isinstance(entry, str) else dict(entry)
        # The name is never decoded: it is the text as it stands that has been trusted.
        wrapper = import_subclass(str(arguments.pop("_target_", "")), gym.Wrapper, key)
        arguments = as_given(arguments, key)
        _check_arguments(wrapper, arguments, key, "env")
        makers.append(partial(wrapper, **arguments))
    return makers


def _check_arguments(
    target: Callable[..., Any], kwargs: dict[str, Any], key: str, *args: Any
) -> None:
    signature = inspect.signature(target)
    try:
        signature.bind_partial(*args, **kwargs)  # first, since a typo also leaves one missing
        signature.bind(*args, **kwargs)
    except TypeError as error:
        name = getattr(target, "__name__", "the env")
        unknown = next((given for given in kwargs if given not in signature.parameters), "")
        takes = ", ".join(list(signature.parameters)[len(args) :]) or "no arguments"
        hint = did_you_mean(unknown, signature.parameters) or f" It takes {takes}."
        raise RlrefError(f"{key} for {name}: {error}.{hint}") from None
