"""Frames under LZ4, for a replay on the host."""

from collections import deque
from collections.abc import Iterator

import lz4.block
import numpy as np

from rlref.core import State, committed_zeros, pieces_of, restore_array
from rlref.storage.frames import BLANK, ring_spans


def compress(frame: np.ndarray) -> bytes:
    return lz4.block.compress(np.ascontiguousarray(frame).data, store_size=False)


def _worst_compressed_bytes(frame_bytes: int) -> int:
    return frame_bytes + frame_bytes // 255 + 16  # LZ4's own bound


class CompressedFrames:
    """As `PlainFrames`, but packed into blocks of one arena.

    The system gives the arena's pages only when they are written, and a freed block is used before
    a new one. So resident memory follows what the frames need, not the bound; a plain ring over
    the arena would creep up to the bound in the end.
    """

    BYTES_PER_SLOT = 12

    def __init__(
        self, slots: int, arena_bytes: int, shape: tuple[int, ...], dtype: np.dtype
    ) -> None:
        self._shape, self._dtype = shape, dtype
        self._frame_bytes = int(np.prod(shape)) * dtype.itemsize
        self._block_bytes = self.block_bytes(self._frame_bytes)
        self._arena = np.empty(arena_bytes, np.uint8)
        self._starts = committed_zeros(slots, np.int64)
        self._sizes = committed_zeros(slots, np.int32)
        self._live: deque[list[int]] = deque()  # [block, id of its last frame], oldest first
        self._free: list[int] = []
        self._blocks_touched = 0
        self._used_in_block = self._block_bytes  # so that the first frame opens a block
        self.oldest_id = 0
        self.next_id = 0

    @staticmethod
    def block_bytes(frame_bytes: int) -> int:
        """Room for many frames, so that little is lost at a block's end."""
        return max(16 * _worst_compressed_bytes(frame_bytes), 16_384)

    @classmethod
    def most_arena_bytes(cls, slots: int, frame_bytes: int) -> int:
        """Holds this many frames however badly they compress, with both end blocks part used."""
        block_bytes = cls.block_bytes(frame_bytes)
        return (slots // (block_bytes // _worst_compressed_bytes(frame_bytes)) + 3) * block_bytes

    def put(self, frames: np.ndarray) -> bool:
        while len(self._live) > 1 and self._live[0][1] < self.oldest_id:
            self._free.append(self._live.popleft()[0])
        packed = [compress(frame) for frame in frames]
        if not self._fits([len(data) for data in packed]):
            return False
        arena = self._arena.data
        for data in packed:
            if self._used_in_block + len(data) > self._block_bytes:
                self._open_block()
            start = self._live[-1][0] * self._block_bytes + self._used_in_block
            arena[start : start + len(data)] = data
            slot = self.next_id % len(self._starts)
            self._starts[slot], self._sizes[slot] = start, len(data)
            self._used_in_block += len(data)
            self._live[-1][1] = self.next_id
            self.next_id += 1
        return True

    def _fits(self, sizes: list[int]) -> bool:
        blocks, used = len(self._live), self._used_in_block
        for size in sizes:
            if used + size > self._block_bytes:
                blocks, used = blocks + 1, 0
            used += size
        slots = self.next_id + len(sizes) - self.oldest_id
        return blocks * self._block_bytes <= len(self._arena) and slots <= len(self._starts)

    def _open_block(self) -> None:
        if not self._free:
            self._free.append(self._blocks_touched)
            self._blocks_touched += 1
        self._live.append([self._free.pop(), self.next_id])
        self._used_in_block = 0

    def get(self, ids: np.ndarray) -> np.ndarray:
        # A step's two stacks share most of their frames, so each frame is unpacked once.
        wanted = ids.ravel().tolist()
        distinct = list({*wanted} - {BLANK})
        slots = np.array(distinct, np.int64) % len(self._starts)
        places = zip(self._starts[slots].tolist(), self._sizes[slots].tolist(), strict=True)
        arena, frame_bytes = self._arena.data, self._frame_bytes
        frames = {BLANK: bytes(frame_bytes)}
        for frame_id, (start, size) in zip(distinct, places, strict=True):
            frames[frame_id] = lz4.block.decompress(arena[start : start + size], frame_bytes)
        raw = bytearray().join(map(frames.__getitem__, wanted))
        return np.frombuffer(raw, self._dtype).reshape(*ids.shape, *self._shape)

    @property
    def nbytes(self) -> int:
        return self._blocks_touched * self._block_bytes + len(self._starts) * self.BYTES_PER_SLOT

    def state_dict(self) -> State:
        return {
            "arena": self._arena[: self._blocks_touched * self._block_bytes],
            "starts": self._starts[: self.next_id],
            "sizes": self._sizes[: self.next_id],
            "live": np.array(self._live, np.int64).reshape(-1, 2),
            "free": list(self._free),
            "used_in_block": self._used_in_block,
            "oldest_id": self.oldest_id,
            "next_id": self.next_id,
        }

    def can_load(self, state: State) -> bool:
        rows = min(state["next_id"], len(self._starts))
        return "arena" in state and state["starts"].shape[0] == rows

    def load_state_dict(self, state: State) -> None:
        restore_array(self._arena, state["arena"])
        restore_array(self._starts, state["starts"])
        restore_array(self._sizes, state["sizes"])
        self._live = deque(np.asarray(state["live"]).tolist())
        self._free = list(state["free"])
        self._blocks_touched = len(self._live) + len(self._free)
        self._used_in_block = state["used_in_block"]
        self.oldest_id, self.next_id = state["oldest_id"], state["next_id"]


def saved_frames(
    state: State, first_id: int, shape: tuple[int, ...], dtype: np.dtype, at_once: int
) -> Iterator[np.ndarray]:
    """The frames in any store's state from this id on, in order, for a store of another kind."""
    end = state["next_id"]
    if first_id == end:
        return
    if "arena" in state:
        store = CompressedFrames(state["starts"].shape[0], state["arena"].shape[0], shape, dtype)
        store.load_state_dict(state)
        for start in range(first_id, end, at_once):
            yield store.get(np.arange(start, min(start + at_once, end)))
        return
    for rows, _ in ring_spans(first_id, end - first_id, state["frames"].shape[0]):
        for piece in pieces_of(state["frames"], rows.start, rows.stop):
            yield from np.split(piece, range(at_once, len(piece), at_once))
