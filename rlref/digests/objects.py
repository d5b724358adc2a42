"""What is inside functions, classes and instances, found without running any of them."""

import inspect
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from rlref.digests import sources

UNSET = object()


def is_own(thing: Any) -> bool:
    """A function, a class or an instance of one, that the user wrote."""
    if isinstance(thing, FunctionType):
        is_generated = thing.__code__.co_qualname.startswith("__create_fn__")  # by `dataclass`
        return not is_generated and sources.is_own_module(thing.__globals__)
    return sources.is_own_class(thing if isinstance(thing, type) else type(thing))


def cells(function: Any) -> dict[str, Any]:
    found = {}
    for place, cell in enumerate(getattr(function, "__closure__", None) or ()):
        with suppress(ValueError):  # it is still empty
            found[function.__code__.co_freevars[place]] = cell.cell_contents
    return found


def defaults(function: FunctionType) -> dict[str, Any]:
    positional = function.__code__.co_varnames[: function.__code__.co_argcount]
    pairs = zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False)
    return dict(pairs) | (function.__kwdefaults__ or {})


def members(kind: type) -> dict[str, Any]:
    """Without what Python and libraries put there. Gymnasium writes into `metadata`."""
    found, is_enum = {}, issubclass(kind, Enum)
    for name, value in vars(kind).items():
        if name.startswith("_" if is_enum else "__") or name in ("_abc_impl", "metadata"):
            function = inspect.unwrap(value)
            if not (isinstance(function, FunctionType) and is_own(function)):
                continue
        found[name] = value
    if issubclass(kind, Enum):
        found |= {name: member.value for name, member in kind.__members__.items()}
    for name, field in vars(kind).get("__dataclass_fields__", {}).items():
        found.setdefault(name, field.default_factory if callable(field.default_factory) else None)
    return found


def part_of(value: Any, step: str) -> Any:
    """An item or an attribute, if no code has to run to get it."""
    if step.startswith("["):
        return value.get(step[1:-1], UNSET) if type(value) is dict else UNSET
    if callable(value) or isinstance(value, ModuleType):
        return UNSET
    return _attributes(value).get(step, UNSET)


def _attributes(value: Any) -> dict[str, Any]:
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}


def inside(value: Any) -> list[Any] | None:
    """What a wrapper of a function holds, or an instance of a class of the user's."""
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, cached_property):
        return [value.func]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, Enum):
        return [value.name]
    if not sources.is_own_class(type(value)):
        wrapped = _attributes(value).get("__wrapped__")
        return None if wrapped is None else [wrapped]
    if isinstance(value, int | float | str | np.ndarray):
        return None
    return [_attributes(value), _slots(value)]


def _slots(value: Any) -> dict[str, Any]:
    slots = {}
    for kind in type(value).__mro__:
        for name, member in vars(kind).items():
            if isinstance(member, MemberDescriptorType):
                with suppress(AttributeError):
                    slots[name] = member.__get__(value)
    return slots
