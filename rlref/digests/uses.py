"""What a function reads, writes and imports."""

import ast
from collections.abc import Iterator
from types import CodeType
from typing import Any

from rlref.digests.sources import body_of, instructions, nested

_MUTATORS = ("append", "appendleft", "extend", "insert", "add", "update", "setdefault")
Steps = list[tuple[str, Any]]


def reads(code: CodeType) -> Iterator[tuple[str, ...]]:
    """Globals and closed-over variables, each with the part it takes: `config.env["size"]`."""
    for steps in map(instructions, nested(code)):
        for place, (operation, name) in enumerate(steps):
            is_closed_over = operation == "LOAD_DEREF" and name in code.co_freevars
            if is_closed_over or operation in ("LOAD_GLOBAL", "LOAD_NAME"):
                yield name, *_path(steps, place + 1)


def _path(steps: Steps, place: int) -> list[str]:
    operation, name = steps[place]
    if operation == "LOAD_ATTR":
        return [name, *_path(steps, place + 1)]
    if isinstance(name, str) and (operation, steps[place + 1][0]) == (
        "LOAD_CONST",
        "BINARY_SUBSCR",
    ):
        return [f"[{name}]", *_path(steps, place + 2)]
    return []


def imports(code: CodeType) -> Iterator[str]:
    """The modules that it may import when it runs. A relative one begins with its dots."""
    for steps in map(instructions, nested(code)):
        for place, (operation, name) in enumerate(steps):
            if operation == "IMPORT_NAME":
                (_, level), (_, members) = steps[place - 2 : place]
                yield "." * level + name
                for member in members or ():
                    yield "." * level + ".".join(filter(None, (name, member)))


def rebinds(code: CodeType) -> Iterator[str]:
    """Its `global` and `nonlocal` variables."""
    for steps in map(instructions, nested(code)):
        for operation, name in steps:
            is_closed_over = operation == "STORE_DEREF" and name in code.co_freevars
            if is_closed_over or operation == "STORE_GLOBAL":
                yield name


def fills(code: CodeType) -> Iterator[str]:
    """What it changes in place: `log` for `log.append(1)`, and `.made` for `Env.made += 1`."""
    for statement in body_of(code) or ():
        for node in ast.walk(statement):
            if not isinstance(node, ast.Attribute | ast.Subscript):
                continue
            is_stored, target = isinstance(node.ctx, ast.Store), node.value
            if is_stored and isinstance(node, ast.Attribute):
                if getattr(target, "id", None) != "self":
                    yield f".{node.attr}"
            elif is_stored or getattr(node, "attr", None) in _MUTATORS:
                while isinstance(target, ast.Subscript):
                    target = target.value
                if isinstance(target, ast.Name | ast.Attribute):
                    yield target.id if isinstance(target, ast.Name) else f".{target.attr}"
