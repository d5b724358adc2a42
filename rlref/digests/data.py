"""A digest of any value by its content, never by its address or the order of a set."""

import copyreg
import hashlib
import os
import random
import sys
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rlref.digests.clock import unstamped

Items = dict[str, str | None]
MAPPED_BYTES = 2**24
"""Of a mapped file, which may take minutes to read, only this much counts at each end."""
_BULK = 100
"""More items than this are data, in which a time is no stamp even if it is the present."""
_SCALARS = (type(None), bool, int, float, complex, str, type(...))
_FIRST_SEEN: dict[int, tuple[Any, Items]] = {}
"""What has changed while a run used it, such as a log or a cache, counts as it was before."""


def hashed(*texts: object) -> str:
    return hashlib.sha256(ascii(texts).encode()).hexdigest()[:12]


def label(thing: Any) -> str:
    """Of a library's class or function. Its private modules come and go, so the package alone."""
    package = str(getattr(thing, "__module__", "")).partition(".")[0]
    return f"{package}:{getattr(thing, '__qualname__', '')}"


class DataReader:
    """A subclass says what code and the user's own objects consist of."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[Any, Items]] = {}
        self._earlier: dict[int, tuple[Any, Items]] = {}
        self._in_library = self._in_bulk = False

    def digest(self, value: Any) -> str:
        value = value if self._in_bulk else unstamped(value)
        if type(value) in _SCALARS:
            return ascii(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, {}  # for what refers back to it
            outer, self._in_bulk = self._in_bulk, self._in_bulk or _size(value) > _BULK
            try:
                items = self._items(value)
            finally:
                self._in_bulk = outer
            if id(value) in self._earlier:
                before = self._earlier[id(value)][1]
                for key in before.keys() | items.keys():
                    if before.get(key) != items.get(key):
                        pinned = _FIRST_SEEN.setdefault(id(value), (value, {}))[1]
                        pinned.setdefault(key, before.get(key))
            self._seen[id(value)] = value, items | _FIRST_SEEN.get(id(value), (None, {}))[1]
        return hashed(sorted(item for item in self._seen[id(value)][1].items() if item[1]))

    def _items(self, value: Any) -> Items:
        """A dict has many, so that a counter in it does not hide a change to the others."""
        if isinstance(value, dict):
            # Gymnasium gives a space or an env its generator at the first draw.
            keys = [key for key in value if type(key) is not str or "_np_random" not in key]
            return {"": "dict", **{self.digest(key): self._item(key, value[key]) for key in keys}}
        return {"": hashed(self._kind(type(value)), *self._content(value))}

    def _item(self, key: Any, value: Any) -> str:
        return self.digest(value)

    def _kind(self, kind: type) -> str:
        return label(kind)

    def _content(self, value: Any) -> list[Any]:
        if isinstance(value, list | tuple | deque):
            return [*map(self.digest, value)]
        if isinstance(value, set | frozenset):
            return sorted(map(self.digest, value))
        if isinstance(value, bytes | bytearray):
            return [hashlib.sha256(value).hexdigest()]
        if type(value) is np.memmap and value.nbytes > 2 * MAPPED_BYTES:
            count = MAPPED_BYTES // value.itemsize
            ends = value.flat[:count], value.flat[-count:]
            return [value.shape, *(self._array(np.asarray(end)) for end in ends)]
        if type(value) in (np.ndarray, np.memmap) or isinstance(value, np.generic):
            return self._array(np.asarray(value))
        if isinstance(value, os.PathLike):
            return [os.fspath(value)]
        if isinstance(value, np.random.Generator):  # by its seed, if it was given one
            entropy = getattr(value.bit_generator.seed_seq, "entropy", None)
            return [entropy] if isinstance(entropy, int) and entropy < 2**64 else []
        if isinstance(value, random.Random | np.random.RandomState):
            return []
        return self._object(value)

    def _array(self, array: np.ndarray) -> list[Any]:
        if array.dtype.hasobject:
            return [array.shape, *map(self.digest, array.ravel().tolist())]
        content = hashlib.sha256()
        flags: Any = ["external_loop", "buffered", "zerosize_ok"]
        for piece in np.nditer(array, flags, order="C", buffersize=2**16):  # with no whole copy
            content.update(piece.tobytes())  # type: ignore[attr-defined]
        return [array.shape, str(array.dtype), content.hexdigest()]

    def _object(self, value: Any) -> list[Any]:
        return self._library(lambda: _parts(value))

    def _library(self, parts: Callable[[], list[Any]]) -> list[Any]:
        """A library's object that holds a file, a lock or a socket counts by its class alone."""
        outer, self._in_library, known = self._in_library, True, len(self._seen)
        try:
            return [*map(self.digest, parts())]
        except Exception:
            if outer:
                raise
            return []
        finally:
            self._in_library = outer
            while not outer and len(self._seen) > known:  # mostly copies, made for the reading
                self._seen.popitem()


def _size(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.size
    return len(value) if isinstance(value, dict | list | tuple | deque | set | frozenset) else 1


def _parts(value: Any) -> list[Any]:
    """As `pickle` would take it apart, unless that depends on how it lies in memory."""
    pandas, torch = sys.modules.get("pandas"), sys.modules.get("torch")
    if pandas and isinstance(value, pandas.DataFrame):
        return [value.index, *((name, np.asarray(column.values)) for name, column in value.items())]
    if pandas and isinstance(value, pandas.Series):
        return [value.index, value.name, np.asarray(value.values)]
    if pandas and isinstance(value, pandas.Index):
        return [np.asarray(value.values)]
    if torch and isinstance(value, torch.Tensor):
        tensor = value.detach().cpu()
        return [(tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()]
    reduce = copyreg.dispatch_table.get(type(value))
    reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return [reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]
