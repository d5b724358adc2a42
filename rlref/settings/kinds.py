"""Finding an agent's settings by `agent.kind`. They name its classes and its storage."""

import pkgutil
from dataclasses import fields, is_dataclass
from functools import cache
from importlib import import_module
from inspect import get_annotations
from typing import get_type_hints

from rlref.errors import RlrefError, did_you_mean, refuse_if
from rlref.plugins import import_user_module
from rlref.settings.agent import AgentSettings
from rlref.settings.schema import StorageSettings


@cache
def agent_kinds() -> dict[str, type[AgentSettings]]:
    """The built-in ones: each folder of rlref/agents."""
    found = pkgutil.iter_modules(import_module("rlref.agents").__path__, "rlref.agents.")
    packages = [import_module(entry.name) for entry in found if entry.ispkg]
    return {package.__name__.rpartition(".")[2]: package.SETTINGS for package in packages}


def storage_kinds() -> dict[str, type[StorageSettings]]:
    return import_module("rlref.storage.settings").KINDS


def find_agent(kind: object) -> type[AgentSettings]:
    """A kind that is not built in is a package of the user's, whose import runs its code."""
    if not isinstance(kind, str):
        raise RlrefError(f"agent.kind is {kind!r}, but must be one of: {', '.join(agent_kinds())}.")
    if kind in agent_kinds():
        return agent_kinds()[kind]
    try:
        settings = getattr(import_user_module(kind, "agent.kind"), "SETTINGS", None)
    except RlrefError as error:
        built_in = f"The built-in kinds are {', '.join(agent_kinds())}."
        raise RlrefError(f"{error} {built_in}{did_you_mean(kind, agent_kinds())}") from None
    if not (isinstance(settings, type) and issubclass(settings, AgentSettings)):
        raise RlrefError(
            f"agent.kind={kind} must name a package whose SETTINGS is a subclass of "
            "rlref.AgentSettings."
        )
    for name in ("agent_class", "network_class", "storage_kind"):
        refuse_if(not hasattr(settings, name), f"{kind}.SETTINGS must set `{name}`.")
    refuse_if(
        settings.storage_kind not in storage_kinds(),
        f"The storage_kind of {kind}.SETTINGS must be one of: {', '.join(storage_kinds())}.",
    )
    _check_keys(settings)
    return settings


def _check_keys(section: type) -> None:
    refuse_if(
        "__dataclass_fields__" not in vars(section) and get_annotations(section),
        f"{section.__name__} declares keys, so it needs @dataclass(frozen=True) above it.",
    )
    for entry in fields(section):
        if isinstance(entry.type, str):  # under `from __future__ import annotations`
            entry.type = get_type_hints(section)[entry.name]
        if isinstance(entry.type, type) and is_dataclass(entry.type):
            _check_keys(entry.type)
