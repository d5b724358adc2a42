"""A ring of steps in typed columns, on the host or the device, that keeps each frame once.

Steps are numbered as they arrive, so the step after number g in the same env is g + N. Each keeps
the ids of its stack's frames and of the one frame that followed. Stacks and n-step returns are put
together when sampled. The host does the counting, and never waits for a replay on the device.
"""

import logging
from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np
from torch import Tensor, nn

from rlref.core import (
    IDLE,
    Batch,
    Extras,
    State,
    StoragePlan,
    Transition,
    committed_zeros,
    restore_array,
)
from rlref.errors import RlrefError
from rlref.learning.graph import Graph, Runtime
from rlref.maths.returns import n_step_return
from rlref.maths.schedules import anneal
from rlref.maths.seeds import generator
from rlref.settings.schema import Settings
from rlref.spaces import Actions, Observations
from rlref.storage.compressed_frames import CompressedFrames, saved_frames
from rlref.storage.frames import BLANK, EVERY_ENV, PlainFrames, Stacks, ring_spans, stacked
from rlref.storage.layout import column_bytes, plan_replay
from rlref.storage.priorities import DevicePriorities, Priorities
from rlref.storage.settings import ReplaySettings
from rlref.units import format_bytes

log = logging.getLogger(__name__)

_SAMPLED = ("obs", "action", "reward", "discount", "next_obs", "weight")
_OF_TRANSITION = ("action", "reward", "terminated", "truncated")
# No step from one on needs a frame older than its `oldest_frame_id`. An idle step is never sampled.
_ON_HOST_ALONE = ("oldest_frame_id", IDLE)
UPLOAD_SLOTS = 100_000


class Replay:
    allows_acting_ahead = False

    @staticmethod
    def plan(
        run: Settings, observations: Observations, actions: Actions, probed_bytes: float | None
    ) -> StoragePlan:
        settings = cast(ReplaySettings, run.storage)
        layout = plan_replay(settings, observations, actions, run.env.num_envs, probed_bytes)
        batch = 2 * run.agent.batch_size * (observations.stack * observations.frame_bytes + 25)
        saved = int(min(1, 2 * run.total_steps / settings.capacity) * layout.most_bytes)
        placed = (0, 2 * batch, 2 * batch)  # the next batch is gathered while the last is held
        if settings.on_device is True:
            on_host = layout.capacity * column_bytes(observations, actions)
            running_sum = 8 * layout.capacity * settings.prioritized
            placed = (layout.most_bytes - on_host, batch, 2 * batch + 3 * running_sum)
        return StoragePlan(layout.most_bytes, *placed, saved, layout.capacity == settings.capacity)

    def __init__(
        self,
        run: Settings,
        observations: Observations,
        actions: Actions,
        probed_bytes: float | None,
        runtime: Runtime,
    ) -> None:
        self._run, self._runtime, self._rng = run, runtime, generator(run.seed, "replay")
        self._settings = settings = cast(ReplaySettings, run.storage)
        self._num_envs, self._on_device = run.env.num_envs, settings.on_device is True
        self._layout = layout = plan_replay(
            settings, observations, actions, self._num_envs, probed_bytes
        )
        self._frame = (observations.frame_shape, observations.dtype)
        self._frames: Any
        if layout.arena_bytes is None:
            device = runtime if self._on_device else None
            self._frames = PlainFrames(layout.frame_slots, *self._frame, device)
        else:
            self._frames = CompressedFrames(layout.frame_slots, layout.arena_bytes, *self._frame)
        self._stacks = Stacks(self._frames, self._num_envs, observations, runtime, self._make_room)
        self.view = self._stacks.view
        self._priorities: Priorities | DevicePriorities | None = None
        if settings.prioritized and self._on_device:
            self._priorities = DevicePriorities(layout.capacity, settings.alpha, runtime)
        elif settings.prioritized:
            self._priorities = Priorities(layout.capacity, settings.alpha)

        self._columns: dict[str, np.ndarray] = {}
        self._table: dict[str, Any] = {  # all that a batch is read from, where the replay lies
            "window": np.arange(settings.n_step) * self._num_envs,
            "powers": (run.agent.gamma ** np.arange(settings.n_step + 1.0)).astype(np.float32),
        }
        if self._on_device:
            self._table = {name: runtime.keep(runtime.tensor(x)) for name, x in self._table.items()}
            self._table["frames"] = self._frames.array
        self._extras: list[str] = []
        self._add_column("frame_ids", (observations.stack + 1,), np.int64)
        self._add_column("oldest_frame_id", (), np.int64)
        self._add_column("action", actions.shape, np.float32 if actions.continuous else np.int32)
        self._add_column("reward", (), np.float32)
        self._add_column("terminated", (), bool)
        self._add_column("truncated", (), bool)
        self._action_type = actions.dtype
        self._gather = Graph(nn.Module(), self._read, runtime, "the sampling", compiles=False)
        self._oldest = self._added = self._batches = 0
        self._bound_reached = False

    def _add_column(self, name: str, shape: tuple[int, ...], dtype: Any) -> None:
        shape = (self._layout.capacity, *shape)
        self._columns[name] = committed_zeros(shape, dtype)
        if not self._on_device:
            self._table[name] = self._columns[name]
        elif name not in _ON_HOST_ALONE:  # there, `frame_ids` holds rows of `frames`
            self._table[name] = self._runtime.zeros(
                shape, np.int32 if name == "frame_ids" else dtype
            )

    def _add_extra(self, name: str, rows: Any) -> None:
        self._add_column(name, rows.shape[1:], rows.dtype)
        if name != IDLE:
            self._extras.append(name)

    def _upload(self, slots: slice) -> None:
        for name, column in self._columns.items():
            if name == "frame_ids":
                rows = self._frames.rows_of(column[slots]).astype(np.int32)
                self._runtime.upload(self._table[name][slots], rows)
            elif name not in _ON_HOST_ALONE:
                self._runtime.upload(self._table[name][slots], column[slots])

    def __len__(self) -> int:
        return self._added - self._oldest

    @property
    def ready(self) -> range:
        """The steps that can be sampled: those whose n - 1 successors have arrived."""
        waiting = (self._settings.n_step - 1) * self._num_envs
        return range(self._oldest, max(self._oldest, self._added - waiting))

    def add(self, transition: Transition, extras: Extras, columns: slice = EVERY_ENV) -> None:
        was_ready, capacity = self.ready.stop, self._layout.capacity
        if (first_kept := self._added + self._num_envs - capacity) > self._oldest:
            self._forget_before(first_kept, at_bound=capacity < self._settings.capacity)
        frame_ids = self._stacks.advance(transition, columns)
        for name in extras.keys() - self._columns.keys():
            self._add_extra(name, np.asarray(extras[name]))
        for slots, envs in ring_spans(self._added, self._num_envs, capacity):
            self._columns["frame_ids"][slots] = frame_ids[envs]
            self._columns["oldest_frame_id"][slots] = frame_ids[frame_ids != BLANK].min()
            for name in _OF_TRANSITION:
                self._columns[name][slots] = getattr(transition, name)[envs]
            for name, rows in extras.items():
                self._columns[name][slots] = rows[envs]
            if self._on_device:
                self._upload(slots)
        self._added += self._num_envs
        if self._priorities and (admitted := range(max(was_ready, self._oldest), self.ready.stop)):
            self._priorities.admit(admitted)
            if IDLE in self._columns:
                new = np.array(admitted) % capacity
                self._priorities.exclude(new[self._columns[IDLE][new]])

    def _make_room(self) -> None:
        assert len(self) > 0, "the layout leaves room for the newest steps"
        self._forget_before(min(self._oldest + self._num_envs, self._added), at_bound=True)

    def _forget_before(self, step: int, at_bound: bool) -> None:
        if at_bound and not self._bound_reached:
            self._bound_reached = True
            log.warning(
                f"The replay has reached storage.max_bytes ({format_bytes(self._layout.max_bytes)})"
                f" with {len(self):,} of {self._settings.capacity:,} steps, so the oldest go early."
                " The log has the real size as storage/steps. A higher bound keeps more."
            )
        if self._priorities:
            self._priorities.evict(range(self._oldest, step))
        self._oldest = step
        slot = min(step, self._added - 1) % self._layout.capacity
        self._frames.oldest_id = int(self._columns["oldest_frame_id"][slot])

    def due(self, step: int) -> Iterator[Batch]:
        settings = self._settings
        while True:
            due_at = settings.warmup_steps + (self._batches + 1) * settings.steps_per_update
            # The 1e-6 keeps rounding in the product from making an update a vector step late.
            if due_at > step + 1e-6 or (drawn := self._draw(step)) is None:
                break
            self._batches += 1
            batch = self.batch_of(*drawn)
            batch.step = int(due_at + 1e-6)
            yield batch
            if self._priorities:
                self._take_priorities(self._priorities, drawn[0], batch)
        if self._priorities:
            self._priorities.settle()

    def _draw(self, step: int) -> tuple[Any, Any] | None:
        """A batch's slots and weights; None if there is nothing to sample yet."""
        ready, size, idle = self.ready, self._run.agent.batch_size, self._columns.get(IDLE)
        capacity = self._layout.capacity
        may_all_idle = idle is not None and len(ready) < 2 * self._num_envs  # no env idles twice
        if not ready or (may_all_idle and self._columns[IDLE][np.array(ready) % capacity].all()):
            return None
        if self._priorities:  # each sample from its own equal slice of the total
            points = (np.arange(size) + self._rng.random(size)) / size
            return self._priorities.draw(points, self._beta(step))
        slots = self._rng.integers(ready.start, ready.stop, size) % capacity
        while idle is not None and (again := idle[slots]).any():
            slots[again] = self._rng.integers(ready.start, ready.stop, again.sum()) % capacity
        return slots, np.ones(size, np.float32)

    def _beta(self, step: int) -> float:
        settings = self._settings
        return anneal(settings.beta_start, settings.beta_end, step, self._run.total_steps)

    def _take_priorities(
        self, kept: Priorities | DevicePriorities, slots: Any, batch: Batch
    ) -> None:
        if not hasattr(batch, "priorities"):
            raise RlrefError(
                "storage.prioritized=true needs an objective whose Loss has priorities. An update "
                "that does not give its batch to the learner must set batch.priorities, or None."
            )
        if hasattr(batch, "priority_factor"):  # the loss has changed its unit
            kept.rescale(batch.priority_factor)
        if batch.priorities is not None:
            kept.take(slots, self._runtime.tensor(batch.priorities))

    def batch_of(self, slots: Any, weight: Any) -> Batch:
        """Its target is reward + discount * value(next_obs), whatever n is."""
        names = (*_SAMPLED, *self._extras)
        if self._on_device:
            fields = self._gather(Batch(**self._table, slots=slots, weight=weight))
            return Batch(**dict(zip(names, fields, strict=True)))
        ids, action, reward, discount, next_ids, *extras = self._look_up(self._table, slots)
        frames = self._frames.get(np.array([ids, next_ids]))
        obs, next_obs = frames.reshape(2, len(slots), -1, *frames.shape[4:])
        arrays = (
            obs,
            action.astype(self._action_type),
            reward,
            discount,
            next_obs,
            weight,
            *extras,
        )
        return Batch(**dict(zip(names, map(self._runtime.tensor, arrays), strict=True)))

    def _read(self, batch: Batch) -> tuple[Tensor, ...]:
        rows, action, reward, discount, next_rows, *extras = self._look_up(vars(batch), batch.slots)
        obs, next_obs = (stacked(batch.frames, x.long()) for x in (rows, next_rows))
        action = action if action.is_floating_point() else action.long()
        return obs, action, reward, discount, next_obs, batch.weight.clone(), *extras

    def _look_up(self, table: Mapping[str, Any], slots: Any) -> tuple[Any, ...]:
        """Frames, action, n-step reward, discount, next frames and extras; arrays or tensors."""
        ids = last_ids = table["frame_ids"][slots]
        if self._settings.n_step == 1:  # the usual case, at a fraction of the cost
            reward = table["reward"][slots]
            discount = table["powers"][1] * ~table["terminated"][slots]
        else:
            windows = (slots[:, None] + table["window"]) % self._layout.capacity
            ends = table["terminated"][windows], table["truncated"][windows]
            reward, discount, last = n_step_return(table["reward"][windows], *ends, table["powers"])
            last_ids = table["frame_ids"][(slots + last * self._num_envs) % self._layout.capacity]
        extras = [table[name][slots] for name in self._extras]
        return ids[:, :-1], table["action"][slots], reward, discount, last_ids[:, 1:], *extras

    def cut(self) -> None:
        count = min(len(self), self._num_envs)
        for slots, _ in ring_spans(self._added - count, count, self._layout.capacity):
            self._columns["truncated"][slots] = True
            if self._on_device:
                self._upload(slots)
        self._stacks.restarted[:] = True

    def metrics(self) -> dict[str, float]:
        beta = {"train/beta": self._beta(self._added)} if self._priorities else {}
        return {"storage/steps": len(self), **beta}

    @property
    def nbytes(self) -> int:
        extras = sum(self._columns[name].nbytes for name in self._extras) * (1 + self._on_device)
        return self._layout.step_bytes + self._frames.nbytes + extras

    def state_dict(self) -> State:
        return {
            "columns": {name: column[: self._added] for name, column in self._columns.items()},
            "frames": self._frames.state_dict(),
            "sampler": self._priorities.state_dict() if self._priorities else {},
            **self._stacks.state_dict(),
            "counters": [self._oldest, self._added, self._batches],
            "bound_reached": self._bound_reached,
            "rng": self._rng.bit_generator.state,
        }

    def load_state_dict(self, state: State) -> None:
        """The state may be that of a replay with another layout, on the host or on a device."""
        capacity, columns, sampler = self._layout.capacity, state["columns"], state["sampler"]
        self._oldest, self._added, self._batches = state["counters"]
        if (saved_slots := columns["action"].shape[0]) != min(self._added, capacity):
            self._oldest = max(self._oldest, self._added - capacity)
            columns = {name: self._moved(column, saved_slots) for name, column in columns.items()}
            if sampler:
                sampler = sampler | {"leaves": self._moved(sampler["leaves"], saved_slots)}
        for name, column in columns.items():
            if name not in self._columns:
                self._add_extra(name, column)
            restore_array(self._columns[name], column)
        if self._priorities:
            self._priorities.load_state_dict(sampler)
        self._stacks.load_state_dict(state)
        self._bound_reached = state["bound_reached"]
        self._rng.bit_generator.state = state["rng"]
        if self._frames.can_load(state["frames"]):
            self._frames.load_state_dict(state["frames"])
        else:
            first_id = self._frames.oldest_id = self._frames.next_id = state["frames"]["oldest_id"]
            for frames in saved_frames(state["frames"], first_id, *self._frame, self._num_envs):
                self._stacks.put(frames)
        for start in range(0, min(self._added, capacity) * self._on_device, UPLOAD_SLOTS):
            self._upload(slice(start, start + UPLOAD_SLOTS))

    def _moved(self, saved: Any, saved_slots: int) -> np.ndarray:
        """A column from a ring of another size."""
        steps, capacity = np.arange(self._oldest, self._added), self._layout.capacity
        column = np.zeros((capacity, *saved.shape[1:]), saved.dtype)
        column[steps % capacity] = np.asarray(saved)[steps % saved_slots]
        return column
