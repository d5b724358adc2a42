"""One env with its wrapper stack, from the settings."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym

from rlref.envs import wrappers
from rlref.envs.lookup import EnvFactory, find_factory
from rlref.envs.wrappers import Env
from rlref.errors import RlrefError, did_you_mean
from rlref.plugins import import_subclass
from rlref.settings.schema import EnvSettings
from rlref.spaces import image_layout, is_pixels

ATARI_MAX_FRAMES = 108_000
AUTO_IMAGE_SIDE = 84
_KEEP_THEIR_WORLD = ("BipedalWalker", "CarRacing")


@dataclass(frozen=True)
class EnvMaker:
    settings: EnvSettings
    factory: EnvFactory | None = None  # passed in Python, in place of `env.id`

    @property
    def frames(self) -> int:
        """The depth of the frame stack; 0 if the observations are not pixels."""
        return 0 if self.settings.suite == "vector" else self.settings.frame_stack

    def but(self, **changes: Any) -> "EnvMaker":
        return replace(self, settings=replace(self.settings, **changes))

    def for_evaluation(self) -> "EnvMaker":
        return self.but(kwargs=self.settings.kwargs | self.settings.eval_kwargs, workers=False)

    def make(self, render_mode: str | None = None) -> Env:
        return self.wrap(self.make_bare(render_mode))

    def make_bare(self, render_mode: str | None = None) -> Env:
        """The env with the user's own wrappers, and none of rlref's stack."""
        settings = self.settings
        kwargs = settings.kwargs | ({"render_mode": render_mode} if render_mode else {})
        factory, constructor = self._factory()
        _check_arguments(constructor, kwargs, "env.kwargs")
        if getattr(constructor, "__name__", "") in _KEEP_THEIR_WORLD:
            env: Env = wrappers.RebuildWhenSeeded(lambda: factory(**kwargs))
        else:
            env = factory(**kwargs)
        if not isinstance(env, gym.Env):
            raise RlrefError(
                f"The env is a {type(env).__name__}, which does not subclass gymnasium.Env. "
                "Port it: reset(seed, options) returns (obs, info), and step returns five values."
            )
        for name in ("observation_space", "action_space"):
            if not isinstance(getattr(env, name, None), gym.Space):
                raise RlrefError(f"The env must set self.{name} to a space from gymnasium.spaces.")
        for entry in settings.wrappers:
            arguments = {"_target_": entry} if isinstance(entry, str) else dict(entry)
            wrapper = import_subclass(
                str(arguments.pop("_target_", "")), gym.Wrapper, "env.wrappers"
            )
            _check_arguments(wrapper, arguments, "env.wrappers", env)
            env = wrapper(env, **arguments)
        return env

    def _factory(self) -> tuple[EnvFactory, Any]:
        settings = self.settings
        if self.factory is not None:
            return self.factory, self.factory
        if settings.game is None:
            return find_factory(str(settings.id), settings.max_episode_steps is not None)
        from ale_py import ALEInterface, LoggerMode
        from ale_py.env import AtariEnv

        ALEInterface.setLoggerMode(LoggerMode.Error)  # or each emulator prints a banner
        defaults: dict[str, Any] = {
            "game": settings.game,
            "frameskip": 1,  # the stack does the skipping
            "obs_type": "grayscale" if settings.grayscale else "rgb",
            "repeat_action_probability": settings.sticky_action_prob,
            "max_num_frames_per_episode": ATARI_MAX_FRAMES,
        }
        return (lambda **kwargs: AtariEnv(**defaults | kwargs)), AtariEnv

    def wrap(self, env: Env) -> Env:
        settings = self.settings
        if settings.noop_max:
            if not isinstance(env.action_space, gym.spaces.Discrete):
                raise RlrefError("env.noop_max needs Discrete actions, of which the first waits.")
            env = wrappers.NoopStart(env, settings.noop_max, int(env.action_space.start))
        if settings.frame_skip > 1:
            env = wrappers.FrameSkip(env, settings.frame_skip, settings.max_pool)
        if settings.fire_on_start or settings.episodic_life:
            env = wrappers.Lives(env, self._fire_action(env))
        if self.frames:
            if not is_pixels(env.observation_space):
                raise RlrefError(
                    f"env.suite={settings.suite} needs one uint8 image as the observation, not "
                    f"{env.observation_space}. Use env=gym, which finds the right suite."
                )
            env = wrappers.Frames(env, settings.grayscale, self.image_size(_image_size_of(env)))
            env = wrappers.FrameStack(env, settings.frame_stack)
        if settings.max_episode_steps is not None:
            env = gym.wrappers.TimeLimit(env, settings.max_episode_steps)
        return env

    def image_size(self, raw: tuple[int, ...]) -> tuple[int, ...]:
        size = self.settings.image_size
        if size == "auto":
            return tuple(min(side, AUTO_IMAGE_SIDE) for side in raw)
        return (size, size) if isinstance(size, int) else size or raw

    def _fire_action(self, env: Env) -> int | None:
        if not self.settings.fire_on_start:
            return None
        meanings: list[str] = getattr(env.unwrapped, "get_action_meanings", list)()
        if "FIRE" in meanings and isinstance(env.action_space, gym.spaces.Discrete):
            return int(meanings.index("FIRE") + env.action_space.start)
        if self.settings.suite != "atari":  # some games have no FIRE, and need none
            raise RlrefError("env.fire_on_start needs an env whose get_action_meanings() has FIRE.")
        return None


def _image_size_of(env: Env) -> tuple[int, ...]:
    shape = env.observation_space.shape or ()
    return shape[1:] if image_layout(env.observation_space) == "chw" else shape[:2]


def _check_arguments(
    target: Callable[..., Any], kwargs: dict[str, Any], key: str, *args: Any
) -> None:
    signature = inspect.signature(target)
    try:
        signature.bind_partial(*args, **kwargs)
    except TypeError as error:
        name = getattr(target, "__name__", "the env")
        unknown = next((word for word in kwargs if word not in signature.parameters), "")
        hint = did_you_mean(unknown, signature.parameters) or f" It takes {signature}."
        raise RlrefError(f"{key}: {name} {error}.{hint}") from None
