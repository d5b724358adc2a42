"""From an env's name, as people type it, to something that makes the env."""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import ModuleType
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rlref.envs.contract import check_class
from rlref.envs.suites import letters, register_suite_of
from rlref.errors import RlrefError, did_you_mean, nearest, refuse_if
from rlref.plugins import import_object, import_user_module
from rlref.settings.env import FROM_PYTHON, EnvSettings

EnvFactory = Callable[..., gym.Env[Any, Any] | gym.vector.VectorEnv]

ATARI_MAX_FRAMES = 108_000
# Arguments of ale-py's env that rlref's own stack takes care of.
_ATARI_KEYS = {
    "frameskip": "env.frame_skip",
    "repeat_action_probability": "env.sticky_action_prob",
    "obs_type": "env.grayscale",
    "game": "env.game",
}


class Source(NamedTuple):
    make: EnvFactory  # takes the keyword arguments
    constructor: Any  # what receives them in the end
    defaults: dict[str, Any]  # those of them that the name stands for
    limit_frames: int | None = None  # the time limit that it comes with


def find_source(settings: EnvSettings) -> Source:
    if settings.game is not None:
        return _atari_source(settings)
    refuse_if(
        settings.id == FROM_PYTHON,
        "This env came from a Python factory, which cannot be saved. Pass it again, as "
        "env_factory=..., to rlref.train, rlref.evaluate or rlref.load_policy.",
    )
    if (spec := registered_spec(str(settings.id))) is not None:
        return _registered_source(spec, settings)
    found = import_object(str(settings.id), "env.id")
    refuse_if(
        not callable(found) or inspect.isbuiltin(found),
        f"env.id={settings.id} must name a subclass of gymnasium.Env, or a function that returns "
        "one.",
    )
    if isinstance(found, type):
        check_class(found)
    return Source(found, found, {})


def _atari_source(settings: EnvSettings) -> Source:
    from ale_py import ALEInterface, LoggerMode
    from ale_py.env import AtariEnv

    for name in (settings.kwargs | settings.eval_kwargs).keys() & _ATARI_KEYS.keys():
        raise RlrefError(f"On Atari, set {_ATARI_KEYS[name]} and not the argument {name}.")
    ALEInterface.setLoggerMode(LoggerMode.Error)  # or each emulator prints a banner
    defaults = {
        "game": settings.game,
        "frameskip": 1,  # the stack does the skipping
        "obs_type": "grayscale" if settings.grayscale else "rgb",
        "repeat_action_probability": settings.sticky_action_prob,
        "max_num_frames_per_episode": ATARI_MAX_FRAMES,
    }
    return Source(AtariEnv, AtariEnv, defaults, ATARI_MAX_FRAMES)


def _registered_source(spec: EnvSpec, settings: EnvSettings) -> Source:
    @contextmanager
    def needing_packages() -> Iterator[None]:
        try:
            yield
        except (gym.error.DependencyNotInstalled, ImportError) as error:
            if isinstance(error, ImportError) and not _comes_from(spec, "gymnasium."):
                raise  # in the user's own code
            raise RlrefError(f"{spec.id} needs a package that is missing: {error}") from None

    def make(**kwargs: Any) -> gym.Env[Any, Any]:
        limit = None if settings.max_episode_steps is None else -1  # the stack has the run's own
        with needing_packages():
            # Inside the spec, the arguments cannot clash with those of gym.make itself.
            return gym.make(replace(spec, kwargs=kwargs), limit, True)

    as_vector = spec.vector_entry_point and (settings.batched is True or not spec.entry_point)
    entry = spec.vector_entry_point if as_vector else spec.entry_point
    with needing_packages():
        constructor: Any = load_env_creator(entry) if isinstance(entry, str) else entry
    defaults, limit = spec.kwargs, spec.max_episode_steps
    if as_vector and limit is not None:  # as gym.make_vec passes it
        defaults = {"max_episode_steps": limit} | defaults
    elif isinstance(constructor, type):
        check_class(constructor)
        as_vector = as_vector or issubclass(constructor, gym.vector.VectorEnv)
    return Source(constructor if as_vector else make, constructor, defaults, limit)


def registered_spec(env_id: str) -> EnvSpec | None:
    """The spec behind `Id` or `module:Id`; None if this is an import path instead."""
    register_suite_of(env_id)
    module_name, _, name = env_id.rpartition(":")
    if module_name:
        module = import_user_module(module_name, "env.id")
        if hasattr(module, name):
            return None
    elif name not in gym.registry:
        if all(part.isidentifier() for part in name.split(".")) and "." in name:
            return None
        import ale_py  # noqa: F401  (registers the Atari ids)
    if name not in gym.registry:
        advice = _advice_within(module, name) if module_name else _advice(name)
        raise RlrefError(f"env.id={env_id} is not a registered env.{advice}")
    return gym.registry[name]


def unversioned(name: str) -> str:
    return re.sub(r"-v\d+$", "", name).lower()


def _advice(name: str) -> str:
    stem = unversioned(name)
    atari_id = f"ale/{re.sub('deterministic$|-ram.*$', '', stem)}-v5"
    for spec in gym.registry.values():
        if spec.id.lower() == atari_id:
            game = spec.kwargs["game"]
            return f" Use env=atari env.game={game} (no sticky actions), or {spec.id}."
    if versions := [spec for spec in gym.registry.values() if unversioned(spec.id) == stem]:
        return f" Use {max(versions, key=lambda spec: spec.version or 0).id}."
    own = " For your own env, name its module too: env.id=my_module:MyEnv-v0."
    return did_you_mean(name, gym.registry) + own


def _advice_within(module: ModuleType, name: str) -> str:
    classes = [
        attribute
        for attribute, found in vars(module).items()
        if isinstance(found, type) and issubclass(found, gym.Env | gym.vector.VectorEnv)
    ]
    ids = [spec.id for spec in gym.registry.values() if _comes_from(spec, module.__name__)]
    if match := nearest(name, ids) or nearest(name, classes):
        return f" Did you mean {module.__name__}:{match}?"
    return f" Call gymnasium.register in {module.__name__}, or name the env's class or factory."


def _comes_from(spec: EnvSpec, module_name: str) -> bool:
    entry = spec.entry_point
    home = entry if isinstance(entry, str) else getattr(entry, "__module__", "")
    return home.startswith(module_name)


def atari_game(name: str) -> str:
    """ALE's name for a game, however it is spelt: `SpaceInvaders` is `space_invaders`."""
    from ale_py import roms

    games = {letters(game): game for game in roms.get_all_rom_ids()}
    if letters(name) not in games:
        raise RlrefError(f"There is no Atari game '{name}'.{did_you_mean(name, games.values())}")
    return games[letters(name)]
