"""From nested plain data to checked settings, and back."""

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import Field, asdict, fields, is_dataclass
from functools import cache
from operator import ge, gt, le
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from rlref.errors import RlrefError, did_you_mean, nearest, refuse_if
from rlref.formats.keys import REMOVED
from rlref.settings.agent import AgentSettings
from rlref.settings.given import Given
from rlref.settings.keys import Flat
from rlref.settings.kinds import agent_kinds, storage_kinds
from rlref.settings.other_names import OTHER_NAMES
from rlref.settings.schema import Settings
from rlref.units import parse_bytes

T = TypeVar("T")

OPEN_KEYS = ("env.kwargs", "env.eval_kwargs", "agent.kwargs", "agent.optimizer_kwargs")
_TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_BOUNDS = (("low", "at least", ge), ("above", "above", gt), ("high", "at most", le))


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Flat:
    """Dotted keys. Arguments for the user's own code stay whole, since their keys are not ours."""
    flat: Flat = {}
    for name, value in tree.items():
        dotted = f"{prefix}{name}"
        if isinstance(value, Mapping) and dotted not in OPEN_KEYS:
            flat |= flatten(value, dotted + ".")
        else:
            flat[dotted] = value
    return flat


def put(tree: dict[str, Any], path: list[str], value: Any) -> None:
    for section in path[:-1]:
        if not isinstance(tree.get(section), dict):
            tree[section] = {}
        tree = tree[section]
    tree[path[-1]] = value


def unflatten(flat: Flat) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for dotted, value in flat.items():
        put(tree, dotted.split("."), value)
    return tree


def plain(value: Any) -> Any:
    """As JSON and YAML would read it back."""
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, Given) else value


def to_tree(settings: Any) -> dict[str, Any]:
    return plain(asdict(settings))


def walk(section: type, prefix: str = "") -> Iterator[tuple[str, Field[Any]]]:
    """The dotted key and field of each setting."""
    for entry in fields(section):
        if isinstance(entry.type, type) and is_dataclass(entry.type):
            yield from walk(entry.type, f"{prefix}{entry.name}.")
        else:
            yield prefix + entry.name, entry


def entries_for(agent: type[AgentSettings]) -> dict[str, Field[Any]]:
    """Every key of a run whose agent has this class of settings."""
    storage = storage_kinds()[agent.storage_kind]
    return dict([*walk(Settings), *walk(agent, "agent."), *walk(storage, "storage.")])


@cache
def all_keys() -> tuple[str, ...]:
    """Of all the built-in agents."""
    return tuple({name: None for agent in agent_kinds().values() for name in entries_for(agent)})


def unknown_key(dotted: str, known: Sequence[str]) -> RlrefError:
    name = dotted.rpartition(".")[2]
    by_last_part = {other.rpartition(".")[2]: other for other in reversed(known)}
    elsewhere = [other for other in known if other.rpartition(".")[2] == name]
    inside = [other for other in known if other.startswith(dotted + ".")]
    if dotted in REMOVED:
        return RlrefError(f"{dotted} is no longer a setting: {REMOVED[dotted]}. Leave it out.")
    if dotted in ("agent", "env", "storage"):
        return RlrefError(
            f"{dotted} holds keys, not a name. To choose one in this file, begin it with "
            f"`defaults: [override /{dotted}: NAME]`."
        )
    if dotted.startswith("eval.scenarios."):
        return RlrefError("eval.scenarios must be a list, as in 'eval.scenarios=[{week:40}]'.")
    if dotted.startswith("example."):
        return RlrefError("An example's file must begin with the line `# @package _global_`.")
    if inside:
        return RlrefError(f"{dotted} is a section. Set one of its keys: {', '.join(inside)}.")
    familiar = OTHER_NAMES.get(name.replace("-", "_"))
    match = (
        (nearest(dotted, elsewhere) or next(iter(elsewhere), None))
        or (familiar if familiar in known else None)
        or nearest(dotted, known)
        or by_last_part.get(nearest(name, by_last_part) or "")
    )
    hint = f"Did you mean {match}?" if match else "docs/configuration.md lists the keys."
    return RlrefError(f"Unknown setting {dotted}. {hint}")


def parse_choices(
    chosen: Flat, keys: Collection[str], kind: str, agent: type[AgentSettings]
) -> Flat:
    """Checks each value that the user chose, once all `keys` are known to belong to this agent."""
    entries, storage = entries_for(agent), agent.storage_kind
    refuse_if(
        chosen.get("storage.kind", storage) != storage,
        f"agent={chosen.get('agent.name', kind)} learns from storage={storage}, not "
        f"storage={chosen.get('storage.kind')}. Leave storage out, and the agent picks its own.",
    )
    for dotted in sorted(keys - entries.keys(), key=lambda dotted: dotted in all_keys()):
        owners = [item for item in agent_kinds().items() if dotted in entries_for(item[1])]
        if not owners:
            raise unknown_key(dotted, [*entries, *all_keys(), "agent", "env", "storage", "example"])
        section, (name, owner) = dotted.partition(".")[0], owners[0]
        theirs, ours = (owner.storage_kind, storage) if section == "storage" else (name, kind)
        raise RlrefError(
            f"{dotted} is a setting of {theirs}, and has no effect with {section}={ours}. "
            "Leave it out. docs/configuration.md lists the keys."
        )
    return {dotted: parse_value(dotted, value, entries[dotted]) for dotted, value in chosen.items()}


def parse_settings(tree: Mapping[str, Any], agent: type[AgentSettings]) -> Settings:
    storage = storage_kinds()[agent.storage_kind]
    sections = {
        "agent": parse(agent, tree["agent"], "agent."),
        "storage": parse(storage, tree.get("storage", {}), "storage."),
    }
    return parse(Settings, {**tree, **sections})


def parse(section: type[T], tree: Mapping[str, Any], prefix: str = "") -> T:
    """Builds a settings dataclass, refusing unknown keys, wrong types and values out of range."""
    entries = {entry.name: entry for entry in fields(section)}  # type: ignore[arg-type]
    values = {}
    for name, value in tree.items():
        if name not in entries:
            raise unknown_key(prefix + str(name), [prefix + other for other in entries])
        kind = entries[name].type
        if is_dataclass(value):
            values[name] = value
        elif isinstance(kind, type) and is_dataclass(kind) and isinstance(value, Mapping):
            values[name] = parse(kind, value, f"{prefix}{name}.")
        else:
            values[name] = parse_value(prefix + name, value, entries[name])
    return section(**values)


def parse_value(dotted: str, value: Any, entry: Field[Any]) -> Any:
    if entry.metadata.get("size") and isinstance(value, str):
        value = parse_bytes(value) or value
    if isinstance(value, str) and not value.strip() and value != entry.default:
        raise RlrefError(f"{dotted} is empty: give {describe(entry.type)}, or leave it out.")
    try:
        converted = _convert(value, entry.type)
    except ValueError:
        literals = [option for option in _alternatives(entry.type) if get_origin(option) is Literal]
        hint = did_you_mean(str(value), [str(x) for option in literals for x in get_args(option)])
        shown = "null" if value is None else value
        raise RlrefError(
            f"{dotted}={shown} is not valid: give {describe(entry.type)}.{hint}"
        ) from None
    _check_range(dotted, converted, entry.metadata)
    return converted


def describe(kind: Any) -> str:
    if len(_alternatives(kind)) > 1:
        return ", or ".join(describe(alternative) for alternative in _alternatives(kind))
    if get_origin(kind) is Literal:
        return " or ".join(map(str, get_args(kind)))
    if get_origin(kind) in (tuple, list):
        return "a list such as [64,64]" if get_args(kind)[0] is int else "a list, in brackets"
    return "null" if kind is NoneType else _TYPE_NAMES.get(kind, "a mapping")


def _alternatives(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)


def _convert(value: Any, kind: Any) -> Any:
    for option in _alternatives(kind):
        origin = get_origin(option)
        if origin is Literal and isinstance(value, str) and value.lower() in get_args(option):
            return value.lower()
        if option is Any or (origin is Literal and value in get_args(option)):
            return value
        if (origin or option) in (tuple, list) and isinstance(value, list | tuple):
            return (origin or option)(_convert(item, (*get_args(option), Any)[0]) for item in value)
        if (origin or option) is dict and isinstance(value, Mapping):
            return dict(value)
        if option in (int, float) and (number := _as_number(value)) is not None:
            if option is float or number == int(number):
                return option(number)
        elif option is (str if isinstance(value, Given) else type(value)) and option is not float:
            return value
    # A label such as experiment=2024 arrives as a number.
    if str in _alternatives(kind) and type(value) in (int, float):
        return str(value)
    raise ValueError(value)


def _as_number(value: Any) -> float | None:
    if isinstance(value, str):  # YAML 1.1 reads 1e6 as text
        try:
            value = int(value) if value.isdecimal() else float(value)
        except ValueError:
            return None
    is_number = type(value) in (int, float) and abs(value) <= sys.float_info.max  # NaN is not
    return value if is_number else None


def _check_range(dotted: str, value: Any, limits: Mapping[str, Any]) -> None:
    if isinstance(value, tuple | list):
        for item in value:
            _check_range(dotted, item, limits)
    elif type(value) in (int, float):
        bounds = [(text, test, limits[name]) for name, text, test in _BOUNDS if name in limits]
        if not all(test(value, bound) for _, test, bound in bounds):
            wanted = " and ".join(f"{text} {bound}" for text, _, bound in bounds)
            raise RlrefError(f"{dotted}={value} is out of range: it must be {wanted}.")
