"""A ring of steps that keeps each frame once.

Steps are numbered as they arrive, so the step after number g in the same env is g + N. Each keeps
the ids of its stack's frames and of the one frame that followed. Stacks and n-step returns are put
together when sampled.
"""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rlref.core import (
    IDLE,
    Extras,
    Feed,
    ReplayBatch,
    State,
    Transition,
    committed_zeros,
    restore_array,
)
from rlref.maths.returns import n_step_return
from rlref.storage.frames import (
    BLANK,
    CompressedFrames,
    FrameStore,
    PlainFrames,
    ring_spans,
    saved_frames,
)
from rlref.storage.layout import ReplayLayout
from rlref.storage.samplers import PrioritizedSampler, UniformSampler
from rlref.storage.settings import ReplaySettings
from rlref.storage.stacks import EVERY_ENV, Stacks
from rlref.units import format_bytes

log = logging.getLogger(__name__)

NO_ACTION = -1
"""Marks an idle step, which keeps its place in the ring and is never sampled."""


class Replay:
    on_device = False
    allows_acting_ahead = False

    def __init__(
        self,
        settings: ReplaySettings,
        layout: ReplayLayout,
        num_envs: int,
        batch_size: int,
        gamma: float,
        total_steps: int,
        rng: np.random.Generator,
    ) -> None:
        self._settings, self._layout, self._rng = settings, layout, rng
        self._num_envs, self._batch_size, capacity = num_envs, batch_size, layout.capacity
        self._frames = self._make_frames()
        self._sampler: Any = UniformSampler()
        if settings.prioritized:
            beta = (settings.beta_start, settings.beta_end)
            self._sampler = self._make_priorities(capacity, settings.alpha, beta, total_steps)
        self._columns = {
            "frame_ids": committed_zeros((capacity, layout.stack + 1), np.int64),
            # No step from this one on needs a frame older than this.
            "oldest_frame_id": committed_zeros(capacity, np.int64),
            "action": committed_zeros(capacity, np.int32),
            "reward": committed_zeros(capacity, np.float32),
            "terminated": committed_zeros(capacity, bool),
            "truncated": committed_zeros(capacity, bool),
        }
        self._stacks = Stacks(num_envs, layout.stack, layout.frame_shape)
        self._oldest = self._added = self._batches = 0
        self._bound_reached = self._has_idle_steps = False
        self._n_step: dict[str, np.ndarray] = {
            "window": np.arange(settings.n_step) * num_envs,
            "powers": (gamma ** np.arange(settings.n_step + 1.0)).astype(np.float32),
        }
        self._handed_out: list[Any] = []

    def _make_frames(self) -> FrameStore:
        layout, frame = self._layout, (self._layout.frame_shape, self._layout.frame_dtype)
        if layout.arena_bytes is None:
            return PlainFrames(layout.frame_slots, *frame)
        return CompressedFrames(layout.frame_slots, layout.arena_bytes, *frame)

    def _make_priorities(self, *arguments: Any) -> Any:
        return PrioritizedSampler(*arguments)

    def __len__(self) -> int:
        return self._added - self._oldest

    @property
    def ready(self) -> range:
        """The steps that can be sampled: those whose n - 1 successors have arrived."""
        waiting = (self._settings.n_step - 1) * self._num_envs
        return range(self._oldest, max(self._oldest, self._added - waiting))

    def view(self, obs: np.ndarray, columns: slice) -> np.ndarray | Feed:
        return obs

    def add(self, transition: Transition, extras: Extras, columns: slice = EVERY_ENV) -> None:
        was_ready = self.ready.stop
        if IDLE in extras:
            self._has_idle_steps = True
            transition = transition._replace(
                action=np.where(extras[IDLE], NO_ACTION, transition.action)
            )
        self._forget_before(self._added + self._num_envs - self._layout.capacity)
        frame_ids = self._stacks.advance(transition, columns, self._put)
        oldest_frame_id = frame_ids[frame_ids != BLANK].min()
        for slots, envs in ring_spans(self._added, self._num_envs, self._layout.capacity):
            self._columns["frame_ids"][slots] = frame_ids[envs]
            self._columns["oldest_frame_id"][slots] = oldest_frame_id
            for name in ("action", "reward", "terminated", "truncated"):
                self._columns[name][slots] = getattr(transition, name)[envs]
            self._written(slots)
        self._added += self._num_envs
        if admitted := range(max(was_ready, self._oldest), self.ready.stop):
            self._sampler.admit(admitted)
            if self._has_idle_steps:
                self._sampler.exclude(np.array(admitted)[self._idle(np.array(admitted))])

    def _idle(self, steps: np.ndarray) -> np.ndarray:
        return self._columns["action"][steps % self._layout.capacity] == NO_ACTION

    def _can_sample(self) -> bool:
        """Of two steps in a row, an env idles in one at most."""
        if not self._has_idle_steps or len(self.ready) >= 2 * self._num_envs:
            return bool(self.ready)
        return not self._idle(np.array(self.ready, np.int64)).all()

    def _draw(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        steps, weight = self._sampler.sample(self.ready, self._batch_size, step, self._rng)
        while self._has_idle_steps and (idle := self._idle(steps)).any():
            steps[idle], _ = self._sampler.sample(self.ready, idle.sum(), step, self._rng)
        return steps, weight

    def _written(self, slots: slice) -> None:
        """These rows of the columns have changed."""

    def _put(self, frames: np.ndarray) -> np.ndarray:
        while not self._frames.put(frames):
            assert len(self) > 0, "the layout leaves room for the newest steps"
            self._warn_of_bound()
            self._forget_before(min(self._oldest + self._num_envs, self._added))
        return np.arange(self._frames.next_id - len(frames), self._frames.next_id)

    def _forget_before(self, step: int) -> None:
        if step <= self._oldest:
            return
        if self._layout.capacity < self._settings.capacity:
            self._warn_of_bound()
        self._sampler.evict(range(self._oldest, step))
        self._oldest = step
        slot = min(step, self._added - 1) % self._layout.capacity
        self._frames.release(int(self._columns["oldest_frame_id"][slot]))

    def _warn_of_bound(self) -> None:
        if not self._bound_reached:
            self._bound_reached = True
            bound = format_bytes(self._layout.max_bytes)
            log.warning(
                f"The replay has reached storage.max_bytes ({bound}) with {len(self):,} of "
                f"{self._settings.capacity:,} steps, so the oldest go early. The log has the real "
                "size as storage/steps. A higher bound keeps more."
            )

    def due(self, step: int) -> Iterator[Any]:
        warmup, period = self._settings.warmup_steps, self._settings.steps_per_update
        self._handed_out = []
        # The 1e-6 keeps rounding in the product from making an update a vector step late.
        while (
            due_at := warmup + (self._batches + 1) * period
        ) <= step + 1e-6 and self._can_sample():
            self._batches += 1
            yield self._sample(step, int(due_at + 1e-6))

    def _sample(self, step: int, due_at: int) -> Any:
        steps, weight = self._draw(step)
        self._handed_out.append(steps)
        return self.gather(steps, weight, due_at)

    def gather(self, steps: np.ndarray, weight: np.ndarray, step: int) -> ReplayBatch:
        slots = steps % self._layout.capacity
        ids, action, reward, discount, next_ids = self._look_up(self._columns | self._n_step, slots)
        frames = self._frames.get(np.array([ids, next_ids]))
        obs, next_obs = frames.reshape(2, len(steps), -1, *self._layout.frame_shape[1:])
        return ReplayBatch(obs, action.astype(np.int64), reward, discount, next_obs, weight, step)

    def _look_up(self, table: Mapping[str, Any], slots: Any) -> tuple[Any, ...]:
        """Frames, action, n-step reward, discount and next frames; of arrays or of tensors."""
        windows, several = slots[:, None], self._settings.n_step > 1
        if several:
            windows = (windows + table["window"]) % self._layout.capacity
        ends = table["terminated"][windows], table["truncated"][windows]
        reward, discount, last = n_step_return(table["reward"][windows], *ends, table["powers"])
        ids = last_ids = table["frame_ids"][slots]
        if several:
            last_ids = table["frame_ids"][(slots + last * self._num_envs) % self._layout.capacity]
        return ids[:, :-1], table["action"][slots], reward, discount, last_ids[:, 1:]

    def as_numpy(self, batch: Any) -> ReplayBatch:
        return batch

    def prioritize(self, priorities: np.ndarray) -> None:
        self._sampler.prioritize(np.concatenate(self._handed_out), priorities)

    def cut(self) -> None:
        count = min(len(self), self._num_envs)
        for slots, _ in ring_spans(self._added - count, count, self._layout.capacity):
            self._columns["truncated"][slots] = True
            self._written(slots)
        self._stacks.restarted[:] = True

    def metrics(self) -> dict[str, float]:
        return {"storage/steps": len(self), **self._sampler.metrics(self._added)}

    @property
    def nbytes(self) -> int:
        return self._layout.step_bytes + self._frames.nbytes

    def state_dict(self) -> State:
        return {
            "columns": {name: column[: self._added] for name, column in self._columns.items()},
            "frames": self._frames.state_dict(),
            "sampler": self._sampler.state_dict(),
            **self._stacks.state_dict(),
            "counters": [self._oldest, self._added, self._batches],
            "bound_reached": self._bound_reached,
            "has_idle_steps": self._has_idle_steps,
            "rng": self._rng.bit_generator.state,
        }

    def load_state_dict(self, state: State) -> None:
        """The state may be that of a replay with another layout, on the host or on a device."""
        layout, columns, sampler = self._layout, state["columns"], state["sampler"]
        self._oldest, self._added, self._batches = state["counters"]
        if (saved_slots := columns["action"].shape[0]) != min(self._added, layout.capacity):
            self._oldest = max(self._oldest, self._added - layout.capacity)
            columns = {name: self._moved(column, saved_slots) for name, column in columns.items()}
            if sampler:
                sampler = sampler | {"leaves": self._moved(sampler["leaves"], saved_slots)}
        for name, column in self._columns.items():
            restore_array(column, columns[name])
        self._sampler.load_state_dict(sampler)
        self._stacks.load_state_dict(state)
        self._bound_reached = state["bound_reached"]
        self._has_idle_steps = state.get("has_idle_steps", False)
        self._rng.bit_generator.state = state["rng"]
        if self._frames.can_load(state["frames"]):
            self._frames.load_state_dict(state["frames"])
        else:
            first_id = self._frames.next_id = state["frames"]["oldest_id"]
            self._frames.release(first_id)
            frame = (layout.frame_shape, layout.frame_dtype)
            for frames in saved_frames(state["frames"], first_id, *frame, self._num_envs):
                self._put(frames)

    def _moved(self, saved: Any, saved_slots: int) -> np.ndarray:
        """A column from a ring of another size."""
        steps, capacity = np.arange(self._oldest, self._added), self._layout.capacity
        column = np.zeros((capacity, *saved.shape[1:]), saved.dtype)
        column[steps % capacity] = np.asarray(saved)[steps % saved_slots]
        return column
