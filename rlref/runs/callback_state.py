"""`progress.state` on its way through a checkpoint, which knows only lists and plain dicts."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlref.errors import refuse_if
from rlref.runs.checkpoints import StoredArray, require_savable

_COLLECTIONS = {"list": list, "tuple": tuple, "set": set, "dict": dict}


def packed(value: Any, name: str = "progress.state") -> Any:
    """Refuses what would not come back as it is."""
    kind = type(value).__name__
    if type(value) is dict:
        return [kind, [packed(pair, f"{name}[{pair[0]!r}]") for pair in value.items()]]
    if type(value) in (list, tuple, set, deque):
        return [kind, [packed(each, name) for each in value], getattr(value, "maxlen", None)]
    refuse_if(
        isinstance(value, Mapping | list | tuple),
        f"{name} is a {kind}, which a checkpoint cannot hold. Use a plain dict, list or tuple.",
    )
    require_savable(value, name)
    return value.copy() if isinstance(value, np.ndarray) else value


def unpacked(node: Any) -> Any:
    if not isinstance(node, list):
        return np.asarray(node) if isinstance(node, StoredArray) else node
    kind, items = node[0], map(unpacked, node[1])
    return deque(items, node[2]) if kind == "deque" else _COLLECTIONS[kind](items)
