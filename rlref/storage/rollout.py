"""A fixed-length rollout: learnt from and cleared every T vector steps, whatever episodes do."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from rlref.core import (
    Device,
    Extras,
    Feed,
    FramedRollout,
    Rollout,
    State,
    Transition,
    committed_zeros,
    pieces_of,
    restore_array,
)
from rlref.spaces import Actions, Observations
from rlref.storage.device_frames import DeviceFrames
from rlref.storage.frames import BLANK, PlainFrames
from rlref.storage.stacks import EVERY_ENV, Stacks


def frame_slots(rollout_steps: int, num_envs: int, stack: int) -> int:
    """An episode's first frame is an extra one, so episodes of one step need two frames a step."""
    return num_envs * (2 * rollout_steps + 4 * stack)


class RolloutStorage:
    """Its frames are on the device if it is given one. The rest is small, and goes there whole."""

    def __init__(
        self,
        rollout_steps: int,
        num_envs: int,
        observations: Observations,
        actions: Actions,
        device: Device | None = None,
    ) -> None:
        self._shape, self._obs_shape = (rollout_steps, num_envs), observations.shape
        self.on_device, stack = device is not None, observations.stack
        store = (frame_slots(*self._shape, stack), observations.frame_shape, observations.dtype)
        self._frames = PlainFrames(*store) if device is None else DeviceFrames(*store, device)
        self._stacks = Stacks(num_envs, stack, observations.frame_shape)
        self._columns = {
            "frame_ids": self._zeros((stack + 1,), np.int64),
            "action": self._zeros(actions.shape, actions.dtype),
            "reward": self._zeros((), np.float32),
            **{name: self._zeros((), bool) for name in ("terminated", "truncated", "reset")},
        }
        self._extras: dict[str, np.ndarray] = {}
        self._filled = 0

    def _zeros(self, shape: tuple[int, ...], dtype: np.dtype | type) -> np.ndarray:
        return committed_zeros((*self._shape, *shape), dtype)

    def _extra(self, name: str, row: np.ndarray) -> np.ndarray:
        if name not in self._extras:
            self._extras[name] = self._zeros(row.shape[1:], row.dtype)
        return self._extras[name]

    def _put(self, frames: np.ndarray) -> np.ndarray:
        if not self._frames.put(frames):
            raise OverflowError("A new stack must be padded with zeros.")
        return np.arange(self._frames.next_id - len(frames), self._frames.next_id)

    def view(self, obs: np.ndarray, columns: slice) -> np.ndarray | Feed:
        if not isinstance(self._frames, DeviceFrames):
            return obs
        return self._frames.view(self._stacks.showing(obs, columns, self._put))

    @property
    def allows_acting_ahead(self) -> bool:
        return self._filled < self._shape[0] - 1

    def add(self, transition: Transition, extras: Extras, columns: slice = EVERY_ENV) -> None:
        """Groups of envs come in order, so the last one completes the vector step."""
        where = self._filled, columns
        self._columns["frame_ids"][where] = self._stacks.advance(transition, columns, self._put)
        for name in ("action", "reward", "terminated", "truncated", "reset"):
            self._columns[name][where] = getattr(transition, name)
        for name, row in extras.items():
            self._extra(name, row)[where] = row
        self._filled += columns.stop in (None, self._shape[1])

    def due(self, step: int) -> Iterator[FramedRollout]:
        rollout_steps, num_envs = self._shape
        if self._filled == rollout_steps:
            self._filled, columns = 0, dict(self._columns)
            self._frames.release(int(self._stacks.ids[self._stacks.ids != BLANK].min()))
            rows, frames = self._frames.rows_of(columns.pop("frame_ids")), self._frames.array
            steps = Transition(obs=rows[..., :-1], next_obs=rows[..., 1:], **columns)
            yield FramedRollout(
                frames, frames, steps, self._extras, step - rollout_steps * num_envs
            )

    def as_numpy(self, rollout: FramedRollout) -> Rollout:
        ids, shape = self._columns["frame_ids"], (*self._shape, *self._obs_shape)
        obs, next_obs = (self._frames.get(x).reshape(shape) for x in (ids[..., :-1], ids[..., 1:]))
        return Rollout(rollout.steps._replace(obs=obs, next_obs=next_obs), *rollout[3:])

    def prioritize(self, priorities: np.ndarray) -> None:
        raise TypeError("A rollout is learnt from whole, and takes no priorities.")

    def cut(self) -> None:
        self._stacks.restarted[:] = True
        if self._filled:
            self._columns["truncated"][self._filled - 1] = True
            self._columns["reset"][self._filled - 1] = True

    def metrics(self) -> dict[str, float]:
        return {}

    @property
    def nbytes(self) -> int:
        return self._frames.nbytes + sum(column.nbytes for column in self._columns.values())

    def state_dict(self) -> State:
        return {
            "filled": self._filled,
            "columns": {name: column[: self._filled] for name, column in self._columns.items()},
            "extras": {name: column[: self._filled] for name, column in self._extras.items()},
            "frames": self._frames.state_dict(),
            **self._stacks.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        if "transitions" in state:  # format 1 kept both observations of each step whole
            saved = (state["transitions"][name] for name in Transition._fields[:-1])
            columns = (chain.from_iterable(pieces_of(x, 0, x.shape[0])) for x in saved)
            for row in zip(*columns, strict=True):
                self.add(Transition(*row), {})
        else:
            for name, column in self._columns.items():
                restore_array(column, state["columns"][name])
            self._frames.load_state_dict(state["frames"])
            self._stacks.load_state_dict(state)
        self._filled = state["filled"]
        if self._filled:
            for name, saved_rows in state["extras"].items():
                rows = np.asarray(saved_rows)
                restore_array(self._extra(name, rows[0]), rows)
