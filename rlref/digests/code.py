"""A digest of the user's classes and functions and what they use. See docs/runs.md."""

import inspect
import sys
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any

from rlref.digests import objects, sources, uses
from rlref.digests.data import DataReader, hashed, label
from rlref.digests.objects import UNSET
from rlref.digests.sources import Namespace
from rlref.digests.variables import Variable, Writes, lines_that_count


class Reading(DataReader):
    """`parts` has a digest for each root, class and variable, and `files` says where each is."""

    def __init__(self, roots: Mapping[str, Any], earlier: "Reading | None" = None) -> None:
        super().__init__()
        self._roots, self._earlier = roots, earlier._seen if earlier else {}
        self._found: dict[str, list[str]] = defaultdict(list)
        self._waiting: deque[Variable] = deque()
        self._asked: set[tuple[int, tuple[str, ...]]] = set()
        self._writes = Writes()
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
        except Exception:  # too deep, or a proxy that refuses to be looked at
            return label(type(value))

    def _ask(self, variable: Variable) -> None:
        """Code goes first, since it shows which of the data are state."""
        key = id(variable.owner or variable.namespace), variable.path
        if key not in self._asked:
            self._asked.add(key)
            is_code = callable(variable.value) or isinstance(variable.value, ModuleType)
            (self._waiting.appendleft if is_code else self._waiting.append)(variable)

    def _ask_global(self, namespace: Namespace, path: tuple[str, ...]) -> None:
        if not path[0].startswith("__"):
            self._ask(Variable(namespace, path, namespace.get(path[0], UNSET)))

    def _read(self, variable: Variable) -> None:
        namespace, (name, *path), value, owner = variable
        module = namespace.get("__name__")
        is_global = owner is None and value is not UNSET
        if is_global and (home := sources.imported_from(name, namespace)):
            self._note(f"{module}:{name}", namespace, hashed(home[0]["__name__"], home[1]))
            if sources.is_own_module(home[0]):
                self._ask_global(home[0], (home[1], *path))
            return
        if isinstance(value, ModuleType) and path and sources.is_own_module(vars(value)):
            self._ask_global(vars(value), tuple(path))
            digest = value.__name__
        elif (statements := lines_that_count(variable, self._writes)) is not None:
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
        self._writes.rebound |= {(module, name) for name in uses.rebinds(code)}
        for path in sorted(set(uses.reads(code))):
            if path[0] in code.co_freevars:
                self._ask(Variable(namespace, path, cells.get(path[0], UNSET), function))
            else:
                self._ask_global(namespace, path)
        defaults = objects.defaults(function)
        is_root = any(function is root for root in self._roots.values())
        for name in defaults if is_root else ():  # as in `lambda seed=seed:`
            self._ask(Variable(namespace, (name,), defaults[name], function))
        if not is_root:  # a factory that fills in its options keeps no record in them
            self._writes.filled |= set(uses.fills(code))
        for name in uses.imports(code):
            if file := sources.own_file(name := sources.absolute(name, namespace)):
                self._note(name, {"__file__": file[0]}, hashed(file[1]))
        for constant in (x for inner in sources.nested(code) for x in inner.co_consts):
            self._follow_id(constant)
        body = sources.body_of(code)
        text = self.digest(sources.instructions(code)) if body is None else sources.plain(body)
        given = [name if is_root else (name, self.digest(x)) for name, x in defaults.items()]
        return [module, tuple(inspect.getargs(code)), given, text]

    def _follow_id(self, text: Any) -> None:
        """From `gym.make("Maze-v0")` to the class, if it is the user's and has been imported."""
        registry = getattr(sys.modules.get("gymnasium"), "registry", {})
        if type(text) is not str or (spec := registry.get(text.rpartition(":")[2])) is None:
            return
        if isinstance(entry := spec.entry_point, str):
            module, _, name = entry.partition(":")
            entry = getattr(sys.modules.get(module), "__dict__", {}).get(name)
        if objects.is_own(entry):
            self._ask(Variable(registry, (spec.id,), (entry, spec.kwargs, spec.max_episode_steps)))

    def _class(self, kind: type) -> str:
        namespace, name = sources.namespace_of(kind), f"{kind.__module__}:{kind.__qualname__}"
        self._note(name, namespace, hashed(*map(self.digest, kind.__bases__)))
        for member, value in sorted(objects.members(kind).items()):
            self._ask(Variable(namespace, (member,), value, kind))
        return name
