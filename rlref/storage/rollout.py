"""A fixed-length rollout: learnt from and cleared every T vector steps, whatever episodes do."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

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
from rlref.learning.graph import Runtime
from rlref.settings.schema import Settings
from rlref.spaces import Actions, Observations
from rlref.storage.frames import BLANK, EVERY_ENV, PlainFrames, Stacks, stacked

_OF_TRANSITION = ("action", "reward", "terminated", "truncated", "reset")
_FRAMES_OF = {"obs": slice(None, -1), "next_obs": slice(1, None)}


class Minibatch(Batch):
    """Some rows of a rollout. A field is picked when it is first read, so also inside a graph."""

    def __getattr__(self, name: str) -> Tensor:
        given = vars(self)
        if f"_{name}" in given:
            given[name] = given[f"_{name}"][self._rows]
        elif name in _FRAMES_OF:
            given[name] = stacked(self._frames, self._frame_rows[self._rows][:, _FRAMES_OF[name]])
        else:
            raise AttributeError(f"The batch has no `{name}`.")
        return given[name]

    def pick_all(self) -> None:
        """For code that may list or copy the fields. An unread `next_obs` stays unmade."""
        for name in [*vars(self), "_obs"]:
            if name not in ("_rows", "_frames", "_frame_rows"):
                getattr(self, name.removeprefix("_"))


class Rollout(Batch):
    """T vector steps of N envs, one vector step after the other: each field has T x N rows.

    It has the transitions' fields, with `action` as [T x N, D], and the extras that `act` gave.
    A field that is set reaches the minibatches.
    """

    __slots__ = ("_idle", "_runtime", "shape")

    def __init__(self, shape: tuple[int, int], runtime: Runtime, step: int, **arrays: Any) -> None:
        super().__init__(**{name: runtime.tensor(x) for name, x in arrays.items()}, step=step)
        self.shape, self._runtime = shape, runtime
        self._idle: np.ndarray = arrays.get(IDLE, np.zeros(shape[0] * shape[1], bool))

    @cached_property
    def obs(self) -> Tensor:
        return stacked(self._frames, self._frame_rows[:, :-1])

    @cached_property
    def next_obs(self) -> Tensor:
        return stacked(self._frames, self._frame_rows[:, 1:])

    def newest_frames(self) -> np.ndarray:
        """Of each `obs`."""
        return stacked(self._frames, self._frame_rows[:, -2:-1]).cpu().numpy()

    def real(self, field: Tensor) -> Tensor:
        """Without the rows of the steps that an env spent on its restart."""
        return field[self._runtime.tensor(np.flatnonzero(~self._idle))]

    def minibatches(self, size: int, sequence_steps: int | None = None) -> Iterator[Minibatch]:
        """One epoch, in a new order. A short last minibatch is filled up from the first.

        With `sequence_steps`, each is whole sequences of one env's steps, one after the other.
        Where their length does not divide T, an env's last sequence overlaps the one before it.
        """
        (steps, num_envs), rng = self.shape, self._runtime.rng
        if sequence_steps is None:
            order = rng.permutation(np.flatnonzero(~self._idle))
            return self.pick(np.resize(order, (-(-steps * num_envs // size), size)))
        times = np.minimum(np.arange(0, steps, sequence_steps), steps - sequence_steps)
        firsts = rng.permutation((times[:, None] * num_envs + np.arange(num_envs)).ravel())
        at_once = size // sequence_steps
        firsts = np.resize(firsts, (-(-len(firsts) // at_once), at_once, 1))
        return self.pick((firsts + np.arange(sequence_steps) * num_envs).reshape(len(firsts), -1))

    def pick(self, rows: np.ndarray) -> Iterator[Minibatch]:
        """A minibatch for each row of indices."""
        fields = {}
        for name, field in vars(self).items():
            has_rows = getattr(field, "shape", ())[:1] == self._idle.shape and name[0] != "_"
            if has_rows:
                fields[f"_{name}"] = self._runtime.tensor(field)
            else:
                fields[name] = field
        return (Minibatch(**fields, _rows=picked) for picked in self._runtime.tensor(rows))


def frame_slots(rollout_steps: int, num_envs: int, stack: int) -> int:
    """An episode's first frame is an extra one, so episodes of one step need two frames a step."""
    return num_envs * (2 * rollout_steps + 4 * stack)


class RolloutStorage:
    """Its frames may lie on the device. The rest is small, and goes there whole."""

    @staticmethod
    def plan(
        run: Settings, observations: Observations, actions: Actions, probed_bytes: float | None
    ) -> StoragePlan:
        steps, num_envs = run.storage.steps_at_once(run), run.env.num_envs
        stack, frame_bytes = observations.stack, observations.frame_bytes
        frames = (frame_slots(steps // num_envs, num_envs, stack) + 1) * frame_bytes
        columns = steps * (8 * (stack + 1) + actions.size * actions.dtype.itemsize + 7)
        columns += steps * 4 * run.agent.state_size
        # Values, advantages and targets; and the newest frames, for the input statistics.
        working = 2 * columns + steps * (60 + frame_bytes)
        if run.agent._target_ is not None:  # it may read `obs` and `next_obs` whole
            working += 2 * steps * stack * frame_bytes
        on_device = frames * (run.storage.on_device is True)
        uploaded = 2 * working + 2 * (frames - on_device)  # a captured graph copies its inputs
        return StoragePlan(frames + columns, on_device, working, uploaded, frames + columns)

    def __init__(
        self,
        run: Settings,
        observations: Observations,
        actions: Actions,
        probed_bytes: float | None,
        runtime: Runtime,
    ) -> None:
        num_envs, self._runtime = run.env.num_envs, runtime
        self._shape = (run.storage.steps_at_once(run) // num_envs, num_envs)
        slots = frame_slots(*self._shape, observations.stack)
        device = runtime if run.storage.on_device is True else None
        self._frames = PlainFrames(slots, observations.frame_shape, observations.dtype, device)
        self._stacks = Stacks(self._frames, num_envs, observations, runtime, self._overflow)
        self.view = self._stacks.view
        self._columns: dict[str, np.ndarray] = {}
        self._add_column("frame_ids", (observations.stack + 1,), np.int64)
        self._add_column("action", actions.shape, actions.dtype)
        self._add_column("reward", (), np.float32)
        for flag in ("terminated", "truncated", "reset"):
            self._add_column(flag, (), bool)
        self._filled = 0

    def _add_column(self, name: str, shape: tuple[int, ...], dtype: Any) -> None:
        self._columns[name] = committed_zeros((*self._shape, *shape), dtype)

    def _overflow(self) -> None:
        raise OverflowError("A new stack must be padded with zeros.")

    @property
    def allows_acting_ahead(self) -> bool:
        return self._filled < self._shape[0] - 1

    def add(self, transition: Transition, extras: Extras, columns: slice = EVERY_ENV) -> None:
        """Groups of envs come in order, so the last one completes the vector step."""
        where = self._filled, columns
        self._columns["frame_ids"][where] = self._stacks.advance(transition, columns)
        for name, rows in extras.items():
            if name not in self._columns:
                self._add_column(name, np.shape(rows)[1:], np.asarray(rows).dtype)
            self._columns[name][where] = rows
        for name in _OF_TRANSITION:
            self._columns[name][where] = getattr(transition, name)
        self._filled += columns.stop in (None, self._shape[1])

    def due(self, step: int) -> Iterator[Rollout]:
        if self._filled == self._shape[0]:
            self._filled, count = 0, self._shape[0] * self._shape[1]
            self._frames.oldest_id = int(self._stacks.ids[self._stacks.ids != BLANK].min())
            fields = {name: x.reshape(count, *x.shape[2:]) for name, x in self._columns.items()}
            fields["action"] = fields["action"].reshape(count, -1)
            fields["_frame_rows"] = self._frames.rows_of(fields.pop("frame_ids"))
            fields["_frames"] = self._frames.array
            yield Rollout(self._shape, self._runtime, step - count, **fields)

    def cut(self) -> None:
        self._stacks.restarted[:] = True
        if self._filled:
            self._columns["truncated"][self._filled - 1] = True
            self._columns["reset"][self._filled - 1] = True

    def metrics(self) -> dict[str, float]:
        return {}

    @property
    def nbytes(self) -> int:
        own = ("frame_ids", *_OF_TRANSITION)  # as planned; the extras are small
        return self._frames.nbytes + sum(self._columns[name].nbytes for name in own)

    def state_dict(self) -> State:
        return {
            "filled": self._filled,
            "columns": {name: column[: self._filled] for name, column in self._columns.items()},
            "frames": self._frames.state_dict(),
            **self._stacks.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        for name, saved in state["columns"].items():
            if name not in self._columns:
                self._add_column(name, saved.shape[2:], saved.dtype)
            restore_array(self._columns[name], saved)
        self._frames.load_state_dict(state["frames"])
        self._stacks.load_state_dict(state)
        self._filled = state["filled"]
