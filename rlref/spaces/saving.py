"""Spaces as JSON, for policy files and ONNX metadata."""

from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from rlref.spaces.ranges import categories


def space_to_json(space: Any) -> dict[str, Any]:
    if isinstance(space, Dict):
        return {"type": "Dict", "spaces": [[k, space_to_json(s)] for k, s in space.spaces.items()]}
    if isinstance(space, Tuple):
        return {"type": "Tuple", "spaces": [space_to_json(child) for child in space.spaces]}
    common = {"shape": [int(side) for side in space.shape], "dtype": space.dtype.name}
    if isinstance(space, Box):
        return {"type": "Box", "low": _compact(space.low), "high": _compact(space.high), **common}
    if isinstance(space, MultiBinary):
        return {"type": "MultiBinary", **common}
    counts, starts = categories(space)
    kind = "Discrete" if isinstance(space, Discrete) else "MultiDiscrete"
    return {"type": kind, "counts": counts.tolist(), "starts": starts.tolist(), **common}


def _compact(bound: np.ndarray) -> Any:
    return bound.flat[0].item() if (bound == bound.flat[0]).all() else bound.tolist()


def space_from_json(saved: dict[str, Any]) -> Space[Any]:
    kind = saved["type"]
    if kind == "Dict":
        return Dict([(name, space_from_json(child)) for name, child in saved["spaces"]])
    if kind == "Tuple":
        return Tuple([space_from_json(child) for child in saved["spaces"]])
    shape, dtype = tuple(saved["shape"]), np.dtype(saved["dtype"]).type
    if kind == "Box":
        return Box(
            np.full(shape, saved["low"], dtype), np.full(shape, saved["high"], dtype), dtype=dtype
        )
    if kind == "MultiBinary":
        return MultiBinary(shape[0] if len(shape) == 1 else shape)
    counts, starts = (np.reshape(saved[name], shape) for name in ("counts", "starts"))
    if kind == "Discrete":
        return Discrete(int(counts), start=int(starts), dtype=dtype)
    return MultiDiscrete(counts, dtype, start=starts)
