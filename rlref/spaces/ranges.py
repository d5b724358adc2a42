"""The values that each component of a space can take."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from rlref.errors import refuse_if

FLOAT32_MAX = float(np.finfo(np.float32).max)
MAX_OPTIONS = 2_000_000  # beyond it, merely describing a network would take gigabytes


def categories(space: Discrete | MultiDiscrete | MultiBinary) -> tuple[np.ndarray, np.ndarray]:
    """Each component's number of values and its lowest value, flat."""
    if isinstance(space, MultiBinary):
        size = int(np.prod(space.shape))
        return np.full(size, 2), np.zeros(size, np.int64)
    counts = space.n if isinstance(space, Discrete) else space.nvec
    return np.ravel(counts).astype(np.int64), np.ravel(space.start).astype(np.int64)


def finite_range(space: Box) -> np.ndarray:
    """high - low of each component, flat; 0 where a bound is missing."""
    low, high = (np.ravel(bound).astype(np.float64) for bound in (space.low, space.high))
    # Envs write the largest float32, or the largest integer, for "no bound".
    limit = 1e30 if space.dtype.kind == "f" else 2**31 - 1
    bounded = (np.abs(low) < limit) & (np.abs(high) < limit)
    return np.where(bounded, high, 0) - np.where(bounded, low, 0)


def require_few_options(spaces: list[Any], role: str) -> None:
    options = sum(categories(space)[0].sum(dtype=float) for space in spaces)
    refuse_if(
        options > MAX_OPTIONS,
        f"The {role} space has {options:,.0f} options, and the limit is {MAX_OPTIONS:,}. "
        "Each has its own weights: split it into small choices (MultiDiscrete), or use a Box.",
    )
