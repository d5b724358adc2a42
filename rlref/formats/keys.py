"""The settings that each format added or removed, and what that means for a run's identity."""

import math
from collections.abc import Mapping
from os import PathLike, fspath
from typing import Any

# Each with the value that earlier runs had in effect. A key that needs an added switch has none.
ADDED_IN_2: dict[str, Any] = {
    "agent.average_lag": 0.0,
    "agent.board_codes": 0,
    "agent.boards": False,
    "agent.kappa": 1.0,
    "agent.munchausen": False,
    "agent.recurrent": False,
    "agent.target_kl": None,
    "env.action_mask": False,
    "env.batched": False,
    "env.info_keys": [],
    "env.obs_keys": None,
    "env.spec": None,
    "env.train_wrappers": [],
    "eval.max_rewardless_steps": None,
    "init_partial": False,
    "log.quiet": False,
    "log.tensorboard": False,
    "storage.on_device": False,
}
ADDED_IN_3: dict[str, Any] = {
    "agent.dueling": False,
    "agent.head": "scalar",
    "agent.hold_steps": 1,
    "agent.munchausen_online": False,
    "agent.pixel_std": None,
    "agent.priority": "loss",
    "agent.value_clip": None,
    "agent.weight_decay": 0.0,
    "demos.source": None,
    "env.frame_stack": 1,
    "env.mask_guard": False,
    "env.reset_first": False,
    "eval.baselines": [],
    "eval.metric": None,
    "eval.scenarios": [],
    "eval.seed": None,
}
ADDED = ADDED_IN_2 | ADDED_IN_3
_ONLY_FOR = dict.fromkeys(("kappa", "munchausen", "munchausen_online", "priority"), "dqn")
_ONLY_FOR["hold_steps"] = "dqn"
_ONLY_FOR |= dict.fromkeys(("recurrent", "target_kl", "value_clip"), "ppo")
_ONLY_FOR |= dict.fromkeys(("dueling", "head"), "pqn")

REMOVED = {"agent.ragged_actions": "a MultiDiscrete now always gets one output per real option"}
_LONGEST_LIST = 100_000  # more than anyone waited for Hydra to parse
_UNHASHED_IN_1 = ("env.spec", "env.workers", "eval.every_steps")


def add(config: dict[str, Any], added: dict[str, Any]) -> None:
    """Gives a nested config the keys that it lacks."""
    if "total_steps" in config:  # a policy file has only the agent's and the env's
        config.setdefault("demos", {})
    for dotted, value in added.items():
        section, _, name = dotted.rpartition(".")
        node = config.get(section) if section else config
        if isinstance(node, dict) and _ONLY_FOR.get(name) in (None, node.get("kind")):
            node.setdefault(name, value)


def drop_removed(config: dict[str, Any]) -> dict[str, Any]:
    for dotted in REMOVED:
        section, _, name = dotted.partition(".")
        if isinstance(config.get(section), dict):
            config[section].pop(name, None)
    return config


def without_unused_additions(flat: dict[str, Any]) -> dict[str, Any]:
    """So that an added key renames no folder or wandb group of the runs that do not use it."""
    unused = {key for key, value in ADDED.items() if key in flat and flat[key] == value}
    if flat.get("env.suite") != "vector":  # images always had this key
        unused.discard("env.frame_stack")
    if flat.get("agent.kind") != "pqn":  # and DQN these
        unused -= {"agent.dueling", "agent.head"}
    return {key: value for key, value in flat.items() if key not in unused}


def as_format_2_held(value: Any, objects: Mapping[str, Any]) -> Any:
    """It made lists of tuples and arrays. `objects` has the one that each text now stands for."""
    value = objects.get(value, value) if isinstance(value, str) else value
    if isinstance(value, Mapping) and {*map(type, value)} in ({str}, {int}, set()):
        return {name: as_format_2_held(each, objects) for name, each in value.items()}
    if isinstance(value, list | tuple | range) and len(value) <= _LONGEST_LIST:
        return [as_format_2_held(each, objects) for each in value]
    if hasattr(value, "tolist") and math.prod(getattr(value, "shape", ())) <= _LONGEST_LIST:
        return as_format_2_held(value.tolist(), {})
    if isinstance(value, PathLike):
        return fspath(value)
    return value if isinstance(value, int | float | str | None) else type(value).__name__


def earlier_identities(identity: dict[str, Any]) -> list[dict[str, Any]]:
    """What formats 2 and 1 may have hashed into the name of this run's folder."""
    return [
        identity | {"agent.ragged_actions": True},
        {key: value for key, value in identity.items() if key not in _UNHASHED_IN_1},
    ]
