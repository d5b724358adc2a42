"""How a replay spends its bytes. The memory plan and the replay both go by this."""

from dataclasses import dataclass

import numpy as np

from rlref.errors import RlrefError
from rlref.settings.schema import ReplaySettings
from rlref.spaces import Observations
from rlref.storage.frames import CompressedFrames
from rlref.storage.samplers import PrioritizedSampler
from rlref.units import format_bytes

COMPRESSION_MARGIN = 3.0
"""Later screens are busier than the first ones that a probe sees."""


@dataclass(frozen=True)
class ReplayLayout:
    capacity: int  # below the setting only if max_bytes could not even hold the bookkeeping
    stack: int
    frame_shape: tuple[int, ...]
    frame_dtype: np.dtype
    frame_slots: int
    arena_bytes: int | None  # None for plain frames
    step_bytes: int  # all that is kept about the steps, frames aside
    max_bytes: int

    @property
    def most_bytes(self) -> int:
        """What the replay can come to hold, which may be less than a generous `max_bytes`."""
        frame_bytes = int(np.prod(self.frame_shape)) * self.frame_dtype.itemsize
        if self.arena_bytes is None:
            return self.step_bytes + (self.frame_slots + 1) * frame_bytes
        return min(self.max_bytes, self.step_bytes + self.frame_slots * (frame_bytes * 9 // 8 + 40))


def plan_replay(
    settings: ReplaySettings,
    observations: Observations,
    num_envs: int,
    probed_frame_bytes: float | None = None,
) -> ReplayLayout:
    stack, shape = observations.stack, observations.frame_shape
    frame_bytes = observations.frame_bytes
    # Frame ids, the oldest id needed, action, reward and two flags.
    per_step = 8 * (stack + 1) + 8 + 4 + 4 + 2
    per_step += PrioritizedSampler.BYTES_PER_STEP * settings.prioritized
    per_slot = CompressedFrames.BYTES_PER_SLOT if settings.compress else frame_bytes
    block_bytes = CompressedFrames.block_bytes(frame_bytes)
    # What the last n vector steps can need: if this fits, there is always something to sample.
    working_slots = num_envs * (stack + 1) * (settings.n_step + 2)
    working_bytes = working_slots * per_slot + per_slot
    if settings.compress:
        working_bytes += (working_slots // 16 + 3) * block_bytes

    capacity = settings.capacity
    # An episode's first frame is an extra one, so episodes of one step need two frames a step.
    # Large plain frames get room only for episodes of 20 steps.
    spare = min(capacity, max(capacity // 20, 64_000_000 // per_slot))
    if settings.max_bytes == "auto":
        max_bytes = capacity * per_step + (capacity + spare) * per_slot + working_bytes
        if settings.compress:
            assert probed_frame_bytes is not None
            expected = max(COMPRESSION_MARGIN * probed_frame_bytes, frame_bytes / 8)
            max_bytes += int(capacity * min(expected, 1.2 * frame_bytes + 16))
    else:
        max_bytes = settings.max_bytes
        per_item = 2 * (per_step + 2 * per_slot) if settings.compress else per_step + per_slot
        capacity = min(capacity, (max_bytes - working_bytes) // per_item)
        if capacity < settings.n_step * num_envs:
            least = working_bytes + settings.n_step * num_envs * per_item
            raise RlrefError(
                f"storage.max_bytes={max_bytes} cannot hold even the last few steps. "
                f"Give it at least {least} ({format_bytes(least)})."
            )
        spare = min(spare, capacity)

    for_frames = max_bytes - capacity * per_step
    slots = min(capacity + spare + working_slots, for_frames // per_slot - 1)
    arena_bytes = for_frames - slots * per_slot if settings.compress else None
    return ReplayLayout(
        capacity,
        stack,
        shape,
        observations.dtype,
        slots,
        arena_bytes,
        capacity * per_step,
        max_bytes,
    )
