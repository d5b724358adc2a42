"""From an env's name, as people type it, to something that makes the env."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym

from rlref.errors import RlrefError, did_you_mean
from rlref.plugins import import_object, import_user_module, is_users_function

EnvFactory = Callable[..., gym.Env[Any, Any]]
FROM_PYTHON = "<factory>"
"""The `env.id` of a run whose env came from a factory passed in Python."""


def atari_game(name: str) -> str:
    """ALE's name for a game, however it is spelt: `SpaceInvaders` is `space_invaders`."""
    from ale_py import roms

    games = {game.replace("_", ""): game for game in roms.get_all_rom_ids()}
    game = games.get(re.sub(r"[^a-z0-9]", "", name.lower()))
    if game is None:
        raise RlrefError(f"There is no Atari game '{name}'.{did_you_mean(name, games.values())}")
    return game


def registered_spec(env_id: str) -> gym.envs.registration.EnvSpec | None:
    """The spec behind `Id` or `module:Id`; None if this is an import path instead."""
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
        raise RlrefError(f"env.id={env_id} is not a registered env.{_advice(name)}")
    return gym.registry[name]


def _advice(name: str) -> str:
    stem = re.sub(r"-v\d+$", "", name).lower()
    versions = [other for other in gym.registry if re.sub(r"-v\d+$", "", other).lower() == stem]
    if versions:
        return f" Use {max(versions)}."
    for candidate in gym.registry:
        if candidate.lower() == f"ale/{re.sub('deterministic$|-ram.*$', '', stem)}-v5":
            game = gym.registry[candidate].kwargs["game"]
            return f" Use env=atari env.game={game} (no sticky actions), or {candidate}."
    return did_you_mean(name, gym.registry) or " For your own env, write env.id=my_module:MyEnv-v0."


def find_factory(env_id: str, own_time_limit: bool) -> tuple[EnvFactory, Any]:
    """What makes the env from keyword arguments, and the constructor that receives them."""
    if env_id == FROM_PYTHON:
        raise RlrefError(
            "This env came from a Python factory, which cannot be saved. Pass it again: "
            "rlref.train([...], env_factory=...) or rlref.load_policy(path, env_factory=...)."
        )
    spec = registered_spec(env_id)
    if spec is not None:
        entry = spec.entry_point
        constructor = (
            gym.envs.registration.load_env_creator(entry) if isinstance(entry, str) else entry
        )
        limit = -1 if own_time_limit else None
        return partial(gym.make, spec.id, limit, disable_env_checker=True), constructor
    found = import_object(env_id, "env.id")
    if not _makes_envs(found):
        raise RlrefError(
            f"env.id={env_id} must name a subclass of gymnasium.Env, or a function of your own that "
            "returns one. (A function in an installed package must be annotated as returning one.)"
        )
    return found, found


def _makes_envs(candidate: Any) -> bool:
    # The name may come from a saved file, which must not get to call whatever it likes.
    if isinstance(candidate, type):
        return issubclass(candidate, gym.Env)
    if is_users_function(candidate):
        return True
    if not inspect.isfunction(candidate) or candidate.__module__.startswith(("gymnasium", "rlref")):
        return False
    returns = candidate.__annotations__.get("return")
    if isinstance(returns, str):
        return returns.partition("[")[0].endswith("Env")
    returns = getattr(returns, "__origin__", returns)
    return isinstance(returns, type) and issubclass(returns, gym.Env)
