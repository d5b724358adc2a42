"""Agents choose actions in a standard form: indices from 0, or numbers with the bounds at +-1."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from rlref.errors import NonFiniteError, RlrefError
from rlref.spaces.ranges import categories, finite_range, require_few_options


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
            require_few_options([space], "action")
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
        self.compact_dtype = (
            self.dtype if self.continuous else np.min_scalar_type(self.counts.max())
        )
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
            return decoded.tolist()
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
