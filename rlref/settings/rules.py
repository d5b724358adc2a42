"""Applies the rules that keys and sections declare: what has an effect, and what goes together."""

import re
from collections.abc import Collection, Iterator
from dataclasses import Field, fields, replace
from typing import Any

from rlref.errors import refuse_if
from rlref.settings.agent import AgentSettings
from rlref.settings.keys import Flat, Section
from rlref.settings.parsing import entries_for, flatten, plain, to_tree, unflatten
from rlref.settings.schema import Settings


def idle_keys(flat: Flat, agent: type[AgentSettings]) -> dict[str, str]:
    """The keys that have no effect under these settings, each with what it would need."""
    return {
        dotted: needs.text
        for dotted, entry in entries_for(agent).items()
        if dotted in flat and (needs := entry.metadata.get("needs")) and not needs.holds(flat)
    }


def in_effect(tree: dict[str, Any], agent: type[AgentSettings]) -> dict[str, Any]:
    flat = flatten(tree)
    idle = idle_keys(flat, agent)
    return unflatten({dotted: value for dotted, value in flat.items() if dotted not in idle})


def to_config(settings: Settings) -> dict[str, Any]:
    """The resolved config as it is saved: every key that has an effect, and no other."""
    tree = in_effect(to_tree(settings), type(settings.agent))
    return dict(sorted(tree.items(), key=lambda item: isinstance(item[1], dict)))


def alternatives(entries: dict[str, Field[Any]]) -> Iterator[tuple[str, str]]:
    """The pairs of keys of which exactly one is set."""
    for dotted, entry in entries.items():
        if other := entry.metadata.get("instead_of"):
            yield f"{dotted.rpartition('.')[0]}.{other}", dotted


def switched_off(chosen: Flat, agent: type[AgentSettings]) -> Flat:
    """Choosing one key of such a pair sets the other to null, whatever the recipe says."""
    pairs = [*alternatives(entries_for(agent))]
    pairs += [(second, first) for first, second in pairs]
    return {other: None for dotted, other in pairs if chosen.get(dotted) is not None}


def _sections(parent: Any) -> dict[str, Any]:
    values = {entry.name: getattr(parent, entry.name) for entry in fields(parent)}
    return {name: value for name, value in values.items() if isinstance(value, Section)}


def fit_to_choices(settings: Settings, chosen: Collection[str]) -> Settings:
    def fit(parent: Any) -> Any:
        parts = _sections(parent).items()
        return replace(parent, **{name: fit(part).fitted(settings, chosen) for name, part in parts})

    at_once = settings.storage.steps_at_once(settings)
    return replace(fit(settings), total_steps=-(-settings.total_steps // at_once) * at_once)


def check_settings(settings: Settings, chosen: Collection[str] = ()) -> None:
    """Refuses settings that contradict each other, and `chosen` keys that would be ignored."""
    agent = type(settings.agent)
    flat, entries = flatten(to_tree(settings)), entries_for(agent)
    idle = idle_keys(flat, agent)
    for dotted, entry in entries.items():
        needs = entry.metadata.get("change_needs")
        if needs and flat[dotted] not in (None, plain(entry.default)) and not needs.holds(flat):
            idle.setdefault(dotted, needs.text)
    for dotted, lack in idle.items():
        refuse_if(
            dotted in chosen, f"{dotted} would have no effect: it needs {lack}. Leave it out."
        )
    for first, second in alternatives(entries):
        both_or_neither = (flat[first] is None) == (flat[second] is None)
        refuse_if(both_or_neither, f"Set exactly one of {first} and {second}.")
    refuse_if(
        not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", settings.device),
        f"device={settings.device} is not valid: give auto, cpu, cuda, cuda:N or mps.",
    )
    refuse_if(
        settings.stop_at_return is not None and settings.eval.every_steps == 0,
        "stop_at_return needs evaluations during the run: set eval.every_steps above 0.",
    )
    sections = list(_sections(settings).values())
    for section in sections:
        section.check(settings)
        sections += _sections(section).values()
