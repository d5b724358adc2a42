"""Gymnasium spaces as the networks and the storage see them.

An observation is packed into one array. A stack of frames stays uint8 [C, H, W]; anything else
becomes one float32 vector of its raw numbers. An action mask is packed with it, so that whatever
stores or moves an observation does the same for its mask. Agents choose actions in a standard
form (indices from 0, or numbers with the bounds at +-1), and `Actions.decode` gives the env's.
"""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from rlref.errors import NonFiniteError, RlrefError, refuse_if

Layout = Literal["hw", "hwc", "chw"]
FLOAT32_MAX = float(np.finfo(np.float32).max)
# Beyond these, merely describing a network's inputs and outputs would take gigabytes.
MAX_OBSERVATION_NUMBERS = 8_000_000
MAX_OPTIONS = 2_000_000
MAX_BOARD_CELLS = 25 * 25
MASK_KEY = "action_mask"


def image_layout(space: Space[Any]) -> Layout | None:
    """The order of an image's axes, or None if the space does not look like an image."""
    if not isinstance(space, Box):
        return None
    if len(space.shape) == 2:
        return "hw" if min(space.shape) >= (8 if _is_bytes(space) else 32) else None
    if len(space.shape) != 3:
        return None
    first, middle, last = space.shape
    channels, side = min(first, last), min(middle, max(first, last))
    if side < (4 if channels <= 4 else 16):
        return None
    return "hwc" if last <= first else "chw"


def board_layout(space: Space[Any]) -> Layout | None:
    """The order of the axes of a small grid with any number of channels; None for all else."""
    if not isinstance(space, Box | MultiBinary):
        return None
    layout, sides = image_layout(space), space.shape
    if len(sides) == 3:
        first, middle, last = sides
        # Short of being an image, its sides are the neighbouring axes that are most alike.
        if not is_pixels(space) and (layout is None or middle in (first, last)):
            layout = "hwc" if abs(first - middle) <= abs(last - middle) else "chw"
        sides = sides[:2] if layout == "hwc" else sides[1:]
    return layout if layout and min(sides) >= 4 and prod(sides) <= MAX_BOARD_CELLS else None


def is_coded_board(space: Space[Any]) -> bool:
    return isinstance(space, Box) and space.dtype.kind != "f" and board_layout(space) is not None


def is_pixels(space: Space[Any]) -> bool:
    return isinstance(space, Box) and _is_bytes(space) and image_layout(space) is not None


def _is_bytes(space: Box) -> bool:
    return space.dtype == np.uint8 and bool((space.high == 255).all())


class Leaf(NamedTuple):
    """One array of a possibly nested observation, and its columns in the packed vector."""

    path: tuple[str | int, ...]
    space: Any
    columns: slice

    @property
    def name(self) -> str:
        return ".".join(["obs", *map(str, self.path)])

    def pick(self, obs: Any) -> Any:
        for part in self.path:
            obs = obs[part]
        return obs


class Observations:
    def __init__(self, space: Space[Any], frames: int = 0, mask_size: int = 0) -> None:
        """`frames` is the depth of the wrapper stack's frame stack; 0 if these are not pixels.

        A mask that is no part of the space follows a vector, or fills extra rows of the last plane.
        """
        self.space, self.frames, self.mask_size = space, frames, mask_size
        self.pixels = pixels = frames > 0
        self.leaves: list[Leaf] = []
        width = 0
        for path, leaf in _leaves(space, ()):
            size = int(np.prod(leaf.shape))
            self.leaves.append(Leaf(path, leaf, slice(width, width + size)))
            width += size
        if width == 0:
            raise RlrefError(f"The observation space {space} is empty: there is nothing to act on.")
        if pixels or not is_pixels(space):  # the wrapper stack may yet shrink a raw image
            require_modest_observation(width, pixels)
        discrete = (leaf.space for leaf in self.leaves)
        _require_few_options(
            [part for part in discrete if isinstance(part, Discrete | MultiDiscrete)], "observation"
        )
        self.seen_shape: tuple[int, ...] = self.leaves[0].space.shape if pixels else (width,)
        self.shape: tuple[int, ...] = self.seen_shape
        shown = [leaf.columns for leaf in self.leaves if leaf.path[:1] == (MASK_KEY,)]
        self.takes_mask = mask_size > 0 and not shown  # beside the observation
        self._mask_start = shown[0].start if shown else width
        if self.takes_mask and pixels:
            planes, height, columns = self.leaves[0].space.shape
            self.shape = (planes, height - (-mask_size // columns), columns)
            self._mask_start = height * columns
        elif self.takes_mask:
            self.shape = (width + mask_size,)
        self.dtype = np.dtype(np.uint8 if pixels else np.float32)
        self.stack = max(frames, 1)
        self.frame_shape = (self.shape[0] // self.stack, *self.shape[1:])
        self.frame_bytes = int(np.prod(self.frame_shape)) * self.dtype.itemsize

    @property
    def layout(self) -> list[tuple[Any, ...]]:
        """What two spaces must share for one network to read both. A Box's bounds may differ."""
        return [
            (leaf.path, leaf.space.shape if isinstance(leaf.space, Box) else leaf.space)
            for leaf in self.leaves
        ]

    def newest_frame(self, packed: np.ndarray) -> np.ndarray:
        """Of each observation in a batch. A vector counts as a stack of one frame."""
        return packed[:, -self.frame_shape[0] :]

    def pack(self, batch: Any, masks: Any = True) -> np.ndarray:
        """Packs a copy of observations that are batched as a Gymnasium vector env batches them."""
        if self.pixels:
            return self.with_masks(np.array(batch, self.dtype), masks)
        return self.with_masks(self._join([leaf.pick(batch) for leaf in self.leaves]), masks)

    def pack_each(self, observations: Sequence[Any], masks: Any = True) -> np.ndarray:
        """Packs a copy of a list of single observations."""
        if not self.leaves[0].path:
            seen = np.array(observations, self.dtype).reshape(len(observations), *self.seen_shape)
        else:
            seen = self._join([[leaf.pick(obs) for obs in observations] for leaf in self.leaves])
        return self.with_masks(seen, masks)

    def unpack_first(self, packed: np.ndarray) -> Any:
        """A batch's first observation, in the form of the space."""
        numbers, leaves = self.seen(packed[:1]).ravel(), iter(self.leaves)

        def build(space: Any) -> Any:
            if isinstance(space, Dict):
                return {name: build(part) for name, part in space.spaces.items()}
            if isinstance(space, Tuple):
                return tuple(map(build, space.spaces))
            return numbers[next(leaves).columns].astype(space.dtype).reshape(space.shape)[()]

        return build(self.space)

    def with_masks(self, seen: np.ndarray, masks: Any) -> np.ndarray:
        if not self.takes_mask:
            return seen
        packed = np.zeros((len(seen), *self.shape), self.dtype)
        self.seen(packed)[...], self.mask_in(packed)[...] = seen, masks
        return packed

    # The next three take arrays or tensors.

    def seen(self, packed: Any) -> Any:
        """What the env showed, without a mask that was packed beside it."""
        if not self.takes_mask:
            return packed
        return packed[:, :, : self.seen_shape[1]] if self.pixels else packed[:, : self._mask_start]

    def mask_in(self, packed: Any) -> Any:
        flat = packed[:, -1].reshape(packed.shape[0], -1) if self.pixels else packed
        return flat[:, self._mask_start : self._mask_start + self.mask_size]

    def legal(self, packed: Any) -> Any:
        """[B, options], true where one is legal; None if actions are not masked."""
        return self.mask_in(packed) > 0 if self.mask_size else None

    def name_of(self, column: int) -> str:
        leaf = next(leaf for leaf in self.leaves if column < leaf.columns.stop)
        return f"{leaf.name}[{column - leaf.columns.start}]"

    def _join(self, parts: list[Any]) -> np.ndarray:
        blocks = [
            np.asarray(part, self.dtype).reshape(len(part), leaf.columns.stop - leaf.columns.start)
            for part, leaf in zip(parts, self.leaves, strict=True)
        ]
        return np.concatenate(blocks, axis=1)


def require_modest_observation(numbers: int, stacked: bool) -> None:
    refuse_if(
        numbers > MAX_OBSERVATION_NUMBERS,
        f"An observation would hold at least {numbers:,} numbers, and the limit is "
        f"{MAX_OBSERVATION_NUMBERS:,}. "
        + (
            "Lower env.image_size or env.frame_stack."
            if stacked
            else "Give the env a smaller observation space, or shrink it in env.wrappers."
        ),
    )


def _require_few_options(spaces: list[Any], role: str) -> None:
    options = sum(categories(space)[0].sum(dtype=float) for space in spaces)
    refuse_if(
        options > MAX_OPTIONS,
        f"The {role} space has {options:,.0f} options, and the limit is {MAX_OPTIONS:,}. "
        "Each has its own weights: split it into small choices (MultiDiscrete), or use a Box.",
    )


def _leaves(space: Any, path: tuple[str | int, ...]) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    if isinstance(space, Dict | Tuple):
        children = space.spaces.items() if isinstance(space, Dict) else enumerate(space.spaces)
        for name, child in children:
            yield from _leaves(child, (*path, name))
    elif isinstance(space, Box | Discrete | MultiDiscrete | MultiBinary):
        yield path, space
    else:
        where = f" at {'.'.join(map(str, path))}" if path else ""
        in_a_dict = path and isinstance(path[0], str)
        raise RlrefError(
            f"The observation space {type(space).__name__}{where} is not supported. Use "
            "Gymnasium's Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of these."
            + (
                f" To leave {path[0]} out, list the other keys in env.obs_keys."
                if in_a_dict
                else ""
            )
        )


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


class Actions:
    """env action = clip(offset + scale * action, low, high), in the space's shape and dtype."""

    def __init__(self, space: Any) -> None:
        self.space = space
        self.continuous = isinstance(space, Box)
        if self.continuous:
            self.low, self.high = (np.ravel(b).astype(np.float64) for b in (space.low, space.high))
            half = finite_range(space) / 2
            self.scale = np.where(half > 0, half, 1.0)
            self.offset = np.where(half > 0, self.low + half, np.clip(0, self.low, self.high))
        elif isinstance(space, Discrete | MultiDiscrete | MultiBinary):
            self.counts, self.offset = categories(space)
            _require_few_options([space], "action")
            self.options = int(self.counts.sum())
            self._first_options = np.cumsum(self.counts) - self.counts
        else:
            raise RlrefError(
                f"The action space {type(space).__name__} is not supported. Use Gymnasium's "
                "Discrete, or with agent=ppo also Box, MultiDiscrete or MultiBinary."
            )
        self.size, self._env_dtype, self._env_shape = len(self.offset), space.dtype, space.shape
        self.shape: tuple[int, ...] = () if isinstance(space, Discrete) else (self.size,)
        self.dtype = np.dtype(np.float32 if self.continuous else np.int64)
        self.ragged = not self.continuous and len(np.unique(self.counts)) > 1
        self.rounded = self.continuous and not np.issubdtype(space.dtype, np.floating)

    def decode(self, action: np.ndarray) -> np.ndarray:
        """Legal env actions for a batch of actions in the standard form."""
        if self.continuous:
            if not np.isfinite(action).all():
                raise NonFiniteError(
                    "The policy's action is NaN or infinite: learning has diverged. "
                    "Lower agent.lr, or set agent.max_grad_norm."
                )
            value = np.clip(self.offset + self.scale * action, self.low, self.high)
            value = np.rint(value) if self.rounded else value
        else:
            value = action + self.offset
        return value.astype(self._env_dtype, copy=False).reshape(len(action), *self._env_shape)

    def split(self, decoded: np.ndarray) -> list[Any]:
        """A batch of env actions as single ones: an int for Discrete, else an array."""
        if not self.shape:
            return list(decoded.tolist())
        return [decoded[row, ...] for row in range(len(decoded))]

    def random(self, rng: np.random.Generator, count: int, legal: Any = None) -> np.ndarray:
        """Uniform; given masks [count, options], over the legal actions."""
        if self.continuous:
            return rng.uniform(-1, 1, (count, *self.shape)).astype(self.dtype)
        if legal is None:
            return rng.integers(self.counts, size=(count, *self.shape))
        draws = np.where(legal, rng.random((count, self.options)), -1)
        choices = np.split(draws, self._first_options[1:], axis=1)
        return np.stack([x.argmax(axis=1) for x in choices], axis=1).reshape(count, *self.shape)

    def leaves_a_choice(self, legal: np.ndarray) -> Any:
        """For each mask [..., options], whether any action is legal."""
        return np.logical_or.reduceat(legal, self._first_options, axis=-1).all(axis=-1)

    def allowed(self, action: np.ndarray, legal: np.ndarray) -> Any:
        """For each of a batch of actions in the standard form, whether it is legal."""
        options = action.reshape(len(action), -1) + self._first_options
        return np.take_along_axis(legal, options, axis=1).all(axis=1)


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
