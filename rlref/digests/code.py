"""A digest of the user's classes and functions and what they use. See docs/runs.md."""

import ast
import inspect
import sys
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from rlref.digests import objects, sources, uses
from rlref.digests.data import DataReader, hashed, label
from rlref.digests.objects import UNSET
from rlref.digests.sources import Namespace

# A script's variable that comes from one of these differs at each start, or in each place.
_FLEETING = (
    *("time", "perf_counter", "monotonic", "now", "today", "strftime", "uuid4", "getpid"),
    *("gethostname", "mkdtemp", "TemporaryDirectory", "getcwd", "cwd", "__file__"),
    *("Random", "RandomState"),
)


class _Variable(NamedTuple):
    namespace: Namespace
    path: tuple[str, ...]  # its name, and the part of it that is used
    value: Any
    owner: type | FunctionType | None = None  # a class or a closure, unless it is a global


class Reading(DataReader):
    """`parts` has a digest for each root, class and variable, and `files` says where each is."""

    def __init__(self, roots: Mapping[str, Any], earlier: "Reading | None" = None) -> None:
        super().__init__()
        self._roots, self._earlier = roots, earlier._seen if earlier else {}
        self._found: dict[str, list[str]] = defaultdict(list)
        self._waiting: deque[_Variable] = deque()
        self._asked: set[tuple[int, tuple[str, ...]]] = set()
        self._rebound: set[tuple[Any, str]] = set()
        self._filled: set[str] = set()
        self.files: dict[str, str] = {}
        for name, root in roots.items():
            self._note(name, getattr(root, "__globals__", {}), self._whole(root))
        while self._waiting:
            self._read(self._waiting.popleft())
        self.parts = {
            name: hashed(*found) if len(set(found)) > 1 else hashed(found[0])
            for name, found in sorted(self._found.items())
        }

    @contextmanager
    def disregarding_changes(self) -> Iterator[None]:
        """What the user's code does to its data meanwhile does not make a later run another."""
        try:
            yield
        finally:
            Reading(self._roots, self)

    def _note(self, name: str, namespace: Namespace, digest: str) -> None:
        self._found[name].append(digest)
        if file := namespace.get("__file__"):
            self.files[name] = file

    def _whole(self, value: Any) -> str:
        try:
            return self.digest(value)
        except RecursionError:
            return label(type(value))

    def _ask(self, variable: _Variable) -> None:
        """Code goes first, since it shows which of the data are state."""
        key = id(variable.owner or variable.namespace), variable.path
        if key not in self._asked:
            self._asked.add(key)
            is_code = callable(variable.value) or isinstance(variable.value, ModuleType)
            (self._waiting.appendleft if is_code else self._waiting.append)(variable)

    def _ask_global(self, namespace: Namespace, path: tuple[str, ...]) -> None:
        if not path[0].startswith("__"):
            self._ask(_Variable(namespace, path, namespace.get(path[0], UNSET)))

    def _read(self, variable: _Variable) -> None:
        namespace, (name, *path), value, owner = variable
        module = namespace.get("__name__")
        if (
            owner is None
            and value is not UNSET
            and (home := sources.imported_from(name, namespace))
        ):
            self._note(f"{module}:{name}", namespace, hashed(home[0]["__name__"], home[1]))
            if sources.is_own_module(home[0]):
                self._ask_global(home[0], (home[1], *path))
            return
        if isinstance(value, ModuleType) and path and sources.is_own_module(vars(value)):
            self._ask_global(vars(value), tuple(path))
            digest = value.__name__
        elif (statements := self._in_place_of_value(variable)) is not None:
            for used in sources.names_in(statements):
                self._ask_global(namespace, (used,))
            digest = hashed(sources.plain(statements)) if statements else ""
        else:
            for step in path:
                if (part := objects.part_of(value, step)) is UNSET:
                    break
                name, value = f"{name}.{step}", part
            digest = "" if value is UNSET else self._whole(value)
            self._follow_id(value)
        if digest and isinstance(owner, type):
            self._note(f"{module}:{owner.__qualname__}", namespace, hashed(name, digest))
        elif digest:
            self._note(f"{module}:{name}", namespace, digest)

    def _in_place_of_value(self, variable: _Variable) -> list[ast.stmt] | None:
        """The source of a variable whose value may differ though nobody has changed anything."""
        namespace, (name, *_), value, owner = variable
        is_member, module = isinstance(owner, type), namespace.get("__name__")
        is_rebound = not is_member and (module, name) in self._rebound
        if isinstance(owner, FunctionType):
            return [] if is_rebound else None
        found = sources.statements_on(name, namespace, owner and owner.__qualname__)
        if is_rebound or (f".{name}" in self._filled and (is_member or not found)):
            return found
        if not found or callable(value) or isinstance(value, ModuleType):
            return None
        if all(map(sources.is_literal, found)):
            return found if self._filled & {name, f".{name}"} else None
        if module != "__main__" and namespace.get("__spec__"):
            return found
        assignments = [node for node in found if isinstance(node, ast.Assign | ast.AnnAssign)]
        is_table = hasattr(value, "shape")
        return assignments if not is_table and sources.mentions(assignments, _FLEETING) else None

    def _item(self, key: Any, value: Any) -> str:
        if type(key) is str and key == "seed" and type(value) is int:
            self._note("seed", {}, self.digest(value))  # a report can then pool a run's seeds
            return "seed"
        return self.digest(value)

    def _kind(self, kind: type) -> str:
        return self.digest(kind) if sources.is_own_class(kind) else label(kind)

    def _items(self, value: Any) -> dict[str, str | None]:
        if isinstance(value, type):
            return {"": self._class(value) if sources.is_own_class(value) else label(value)}
        return super()._items(value)

    def _object(self, value: Any) -> list[Any]:
        if isinstance(value, FunctionType) and objects.is_own(value):
            return self._function(value)
        if isinstance(value, ModuleType):
            if sources.is_own_module(vars(value)):
                for name in sorted(vars(value)):
                    self._ask_global(vars(value), (name,))
            return [value.__name__]
        if (parts := objects.inside(value)) is not None:
            return [*map(self.digest, parts)]
        if inspect.isroutine(value) and not sources.is_own_class(type(value)):
            return [label(value), self._library(lambda: [*objects.cells(value).values()])]
        return super()._object(value)

    def _function(self, function: FunctionType) -> list[Any]:
        code, namespace = function.__code__, function.__globals__
        module, cells = namespace.get("__name__"), objects.cells(function)
        self._rebound |= {(module, name) for name in uses.rebinds(code)}
        self._filled |= set(uses.fills(code))
        for path in sorted(set(uses.reads(code))):
            if path[0] in code.co_freevars:
                self._ask(_Variable(namespace, path, cells.get(path[0], UNSET), function))
            else:
                self._ask_global(namespace, path)
        positional = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
        defaults |= function.__kwdefaults__ or {}
        for name, value in defaults.items():
            self._ask(_Variable(namespace, (name,), value, function))
        for name in uses.imports(code):
            if file := sources.own_file(name := sources.absolute(name, namespace)):
                self._note(name, {"__file__": file[0]}, hashed(file[1]))
        for constant in (x for inner in sources.nested(code) for x in inner.co_consts):
            self._follow_id(constant)
        body = sources.body_of(code)
        text = self.digest(sources.instructions(code)) if body is None else sources.plain(body)
        return [module, tuple(inspect.getargs(code)), list(defaults), text]

    def _follow_id(self, text: Any) -> None:
        """From `gym.make("Maze-v0")` to the class, if it is the user's and has been imported."""
        registry = getattr(sys.modules.get("gymnasium"), "registry", {})
        if type(text) is not str or (spec := registry.get(text.rpartition(":")[2])) is None:
            return
        if isinstance(entry := spec.entry_point, str):
            module, _, name = entry.partition(":")
            entry = getattr(sys.modules.get(module), "__dict__", {}).get(name)
        if objects.is_own(entry):
            self._ask(_Variable(registry, (spec.id,), (entry, spec.kwargs, spec.max_episode_steps)))

    def _class(self, kind: type) -> str:
        namespace, name = sources.namespace_of(kind), f"{kind.__module__}:{kind.__qualname__}"
        self._note(name, namespace, hashed(*map(self.digest, kind.__bases__)))
        for member, value in sorted(objects.members(kind).items()):
            self._ask(_Variable(namespace, (member,), value, kind))
        return name
