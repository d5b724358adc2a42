"""Observations as stacks of frames that are each kept once. A vector is a stack of one frame.

A frame's id counts up from 0. The id `BLANK` stands for the zeros that pad a new stack.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from torch import Tensor, nn

from rlref.core import (
    Batch,
    State,
    Transition,
    committed_zeros,
    pieces_of,
    require_same_rows,
    rows_per_piece,
)
from rlref.learning.graph import Graph, Runtime
from rlref.spaces import Observations

BLANK = -1
EVERY_ENV = slice(None)


def ring_spans(first: int, count: int, size: int) -> list[tuple[slice, slice]]:
    """Where `count` items from number `first` on lie in a ring, and which of them lie there."""
    start = first % size
    if start + count <= size:
        return [(slice(start, start + count), slice(0, count))]
    split = size - start
    return [(slice(start, size), slice(0, split)), (slice(0, count - split), slice(split, count))]


def stacked(frames: Tensor, rows: Tensor) -> Tensor:
    """The observations whose frames are these rows [B, stack] of `frames`."""
    return frames.index_select(0, rows.flatten()).view(len(rows), -1, *frames.shape[2:])


class PlainFrames:
    """First in, first out, within a fixed number of slots. Given a runtime, on its device."""

    def __init__(
        self, slots: int, shape: tuple[int, ...], dtype: np.dtype, runtime: Runtime | None = None
    ) -> None:
        self._slots, self._dtype, self._runtime = slots, dtype, runtime
        zeros = committed_zeros if runtime is None else runtime.zeros
        self.array: Any = zeros((slots + 1, *shape), dtype)  # the last row stays blank
        self.oldest_id = self.next_id = 0  # those before the oldest may be overwritten

    def put(self, frames: np.ndarray) -> bool:
        """Stores all of [M, ...] under the next M ids; or none, if they do not fit."""
        if self.next_id + len(frames) - self.oldest_id > self._slots:
            return False
        for rows, part in ring_spans(self.next_id, len(frames), self._slots):
            if self._runtime is None:
                self.array[rows] = frames[part]
            else:
                self._runtime.upload(self.array[rows], frames[part])
        self.next_id += len(frames)
        return True

    def rows_of(self, ids: np.ndarray) -> np.ndarray:
        return ids % self._slots + (ids == BLANK)

    def get(self, ids: np.ndarray) -> np.ndarray:
        """Only on the host."""
        return self.array.take(self.rows_of(ids), axis=0)

    @property
    def nbytes(self) -> int:
        return self.array.nbytes

    def state_dict(self) -> State:
        used = self.array[: min(self.next_id, self._slots)]
        used = used if self._runtime is None else _OnDevice(used, self._dtype)
        return {"frames": used, "oldest_id": self.oldest_id, "next_id": self.next_id}

    def can_load(self, state: State) -> bool:
        """Whether the state is that of a store with this one's layout."""
        return "frames" in state and state["frames"].shape[0] == min(state["next_id"], self._slots)

    def load_state_dict(self, state: State) -> None:
        require_same_rows(state["frames"], self.array.shape[1:], self._dtype)
        self.oldest_id = self.next_id = 0
        for piece in pieces_of(state["frames"], 0, state["frames"].shape[0]):
            if not self.put(piece):
                raise ValueError("The checkpoint has more frames than this storage has slots.")
        self.oldest_id, self.next_id = state["oldest_id"], state["next_id"]


class _OnDevice:
    """A `SavedArray` that reaches the host a piece at a time."""

    def __init__(self, tensor: Tensor, dtype: np.dtype) -> None:
        self._tensor, self.shape, self.dtype = tensor, tuple(tensor.shape), dtype

    def pieces(self, start: int, stop: int) -> Iterator[np.ndarray]:
        return (rows.cpu().numpy() for rows in self._tensor[start:stop].split(rows_per_piece(self)))


class Stacks:
    """The ids of the frames that each env now shows.

    `make_room` is called, perhaps several times, when the store is too full to take a new frame.
    """

    def __init__(
        self,
        frames: Any,
        num_envs: int,
        observations: Observations,
        runtime: Runtime,
        make_room: Callable[[], None],
    ) -> None:
        self._frames, self._runtime, self._make_room = frames, runtime, make_room
        self._shape = (observations.stack, *observations.frame_shape)
        self._on_device = isinstance(getattr(frames, "array", None), Tensor)
        self._stack = Graph(nn.Module(), self._put_together, runtime, "the stacks", compiles=False)
        self.ids = np.full((num_envs, observations.stack), BLANK)
        self.restarted = np.ones(num_envs, bool)

    def put(self, frames: np.ndarray) -> np.ndarray:
        """Returns their ids."""
        while not self._frames.put(frames):
            self._make_room()
        return np.arange(self._frames.next_id - len(frames), self._frames.next_id)

    def view(self, obs: np.ndarray, columns: slice) -> Tensor:
        """Frames that are on the device already are not uploaded again."""
        if not self._on_device:
            return self._runtime.tensor(obs)
        rows = self._frames.rows_of(self._showing(obs, columns))
        return self._stack(Batch(frames=self._frames.array, rows=rows))[0]

    @staticmethod
    def _put_together(batch: Batch) -> tuple[Tensor]:
        return (stacked(batch.frames, batch.rows),)

    def _showing(self, obs: np.ndarray, columns: slice) -> np.ndarray:
        """[N, stack]. Only an env that has restarted has frames in `obs` that are not yet kept."""
        ids, restarted = self.ids[columns], self.restarted[columns]
        if np.count_nonzero(restarted):
            frames = obs[restarted].reshape(-1, *self._shape)
            drawn = frames.reshape(*frames.shape[:2], -1).any(axis=2)
            started = np.full(drawn.shape, BLANK)
            started[drawn] = self.put(frames[drawn])
            ids[restarted], restarted[:] = started, False
        return ids

    def advance(self, transition: Transition, columns: slice) -> np.ndarray:
        """[N, stack + 1]: the ids of `obs`, and of the one frame that `next_obs` adds."""
        ids = self._showing(transition.obs, columns)
        newest = self.put(transition.next_obs[:, -self._shape[1] :])
        both = np.concatenate([ids, newest[:, None]], axis=1)
        ids[:], self.restarted[columns] = both[:, 1:], transition.reset
        return both

    def state_dict(self) -> State:
        return {"stacks": self.ids, "restarted": self.restarted}

    def load_state_dict(self, state: State) -> None:
        self.ids, self.restarted = np.array(state["stacks"]), np.array(state["restarted"])
