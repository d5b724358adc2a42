"""How a replay spends its bytes. The memory plan and the replay both go by this."""

from dataclasses import dataclass, replace

from rlref.errors import RlrefError
from rlref.spaces import Actions, Observations
from rlref.storage import priorities
from rlref.storage.compressed_frames import CompressedFrames
from rlref.storage.settings import ReplaySettings
from rlref.units import format_bytes

SPARE_FRAME_BYTES = 64_000_000


@dataclass(frozen=True)
class ReplayLayout:
    capacity: int  # below the setting only if max_bytes has no room for that many steps
    frame_bytes: int
    frame_slots: int
    arena_bytes: int | None  # None for plain frames
    step_bytes: int  # all that is kept about the steps, frames aside
    max_bytes: int

    @property
    def most_bytes(self) -> int:
        """What the replay can come to hold, which may be less than a generous `max_bytes`."""
        if self.arena_bytes is None:
            return self.step_bytes + (self.frame_slots + 1) * self.frame_bytes
        index_bytes = self.frame_slots * CompressedFrames.BYTES_PER_SLOT
        return self.step_bytes + index_bytes + self.arena_bytes


def column_bytes(observations: Observations, actions: Actions) -> int:
    """Of a step on the host: frame ids, the oldest id needed, action, reward and two flags."""
    return 8 * (observations.stack + 1) + 8 + 4 * actions.size + 4 + 2


def allowance_per_frame(probed_bytes: float, frame_bytes: int) -> float:
    """Later screens are busier than those a probe sees, and all the more if those are blank."""
    generous = max(2 * probed_bytes, probed_bytes + frame_bytes / 8)
    return min(generous, 1.25 * frame_bytes + 16)  # noise, with its episodes' first frames


def plan_replay(
    settings: ReplaySettings,
    observations: Observations,
    actions: Actions,
    num_envs: int,
    probed_frame_bytes: float | None = None,
) -> ReplayLayout:
    """`probed_frame_bytes`, the mean size of a compressed frame, is needed for compression."""
    stack, frame_bytes = observations.stack, observations.frame_bytes
    per_step = column_bytes(observations, actions)
    if settings.on_device is True:  # where frames are plain, and the columns have a copy
        settings = replace(settings, compress=False)
        per_step += 4 * (stack + 1) + 4 * actions.size + 4 + 2
    per_step += priorities.BYTES_PER_STEP * settings.prioritized
    per_slot = CompressedFrames.BYTES_PER_SLOT if settings.compress else frame_bytes
    # What the last n vector steps can need: if this fits, there is always something to sample.
    working_slots = num_envs * (stack + 1) * (settings.n_step + 2)
    working_bytes = (working_slots + 1) * per_slot
    allowance, least_per_step = 0.0, per_step + per_slot
    if settings.compress:
        assert probed_frame_bytes is not None
        working_bytes += CompressedFrames.most_arena_bytes(working_slots, frame_bytes)
        allowance = allowance_per_frame(probed_frame_bytes, frame_bytes)
        # Bookkeeping for steps whose frames could never fit would only take the frames' room.
        least_per_step += per_slot + int(probed_frame_bytes * 0.75)

    # An episode's first frame is an extra one, so episodes of one step need two frames a step.
    capacity = spare = settings.capacity
    if settings.max_bytes == "auto":
        if not settings.compress:  # large plain frames get room only for episodes of 20 steps
            spare = min(capacity, max(capacity // 20, SPARE_FRAME_BYTES // per_slot))
        max_bytes = capacity * per_step + (capacity + spare) * per_slot + working_bytes
        max_bytes += int(capacity * allowance)
    else:
        max_bytes = settings.max_bytes
        least = working_bytes + settings.n_step * num_envs * least_per_step
        if max_bytes < least:
            raise RlrefError(
                f"storage.max_bytes={max_bytes} cannot hold even the last few steps. "
                f"Give it at least {least} ({format_bytes(least)})."
            )
        capacity = spare = min(capacity, (max_bytes - working_bytes) // least_per_step)

    for_frames = max_bytes - capacity * per_step
    slots = min(capacity + spare + working_slots, for_frames // per_slot - 1)
    arena_bytes = None
    if settings.compress:
        useful_bytes = CompressedFrames.most_arena_bytes(slots, frame_bytes)
        arena_bytes = min(for_frames - slots * per_slot, useful_bytes)
    return ReplayLayout(
        capacity=capacity,
        frame_bytes=frame_bytes,
        frame_slots=slots,
        arena_bytes=arena_bytes,
        step_bytes=capacity * per_step,
        max_bytes=max_bytes,
    )
