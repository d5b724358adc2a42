"""The records that pass between the parts of a run, and what each part must offer.

Shapes: N envs, T vector steps, B samples. A step is one transition in one env.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from rlref.errors import refuse_if

if TYPE_CHECKING:
    import torch
    from torch import Tensor

State = dict[str, Any]
"""Nested dicts of JSON values and arrays. Loaded arrays are `SavedArray`s."""

Extras = Mapping[str, np.ndarray]
"""What an agent wants back with the transitions it acted on; each array is [N, ...]."""

IDLE = "idle"
"""In a transition's info and in extras: the envs that spent this step on their restart.

Only a vector env with next-step autoreset has such steps. One leads from an episode's last state to
itself, pays nothing and terminates, and is never learnt from.
"""

ILLEGAL = -(2.0**80)
"""The Q-value or logit of an illegal action. It is finite, so that 0 times it is 0."""


class Episode(NamedTuple):
    """A whole game that has just ended, with its raw score."""

    env: int
    score: float
    length: int
    numbers: Mapping[str, float] = {}  # from its infos


class Transition(NamedTuple):
    """One step of N envs; in a `Rollout`, T of them."""

    obs: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_obs: np.ndarray  # the true successor, also at an episode's end
    terminated: np.ndarray  # the return ends here: the game is over, or a life is lost
    truncated: np.ndarray  # the episode was cut, and the return goes on beyond it
    reset: np.ndarray  # the env restarted, so the next `obs` is not this `next_obs`
    info: Mapping[str, np.ndarray] = {}  # `env.info_keys` and `is_success`; NaN where missing


class ReplayBatch(NamedTuple):
    """B samples. The target is reward + discount * value(next_obs), whatever n and sampler."""

    obs: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    discount: np.ndarray
    next_obs: np.ndarray
    weight: np.ndarray
    step: int  # when this update fell due, which does not depend on the number of envs


class Rollout(NamedTuple):
    """T vector steps, as arrays of shape [T, N, ...]."""

    transitions: Transition
    extras: Extras
    step: int  # when its collection began


class Batch(SimpleNamespace):
    """Named tensors on the device, such as `batch.obs` and `batch.action`."""


class Feed(NamedTuple):
    """What a graph is called with. Arrays are uploaded, and tensors are read where they lie.

    The two functions are tensor code that runs inside the graph, before and after its own work.
    """

    fields: dict[str, Any]
    step: int = 0
    read: Callable[[Batch], Batch] | None = None  # from a storage's tensors to its samples
    prioritize: Callable[[Batch, Tensor], None] | None = None
    written: tuple[str, ...] = ()  # the fields that `prioritize` changes

    def plus(self, **fields: Any) -> Feed:
        return Feed(self.fields | fields, *self[1:]) if fields else self


class FramedRollout(NamedTuple):
    """A `Rollout` whose observations are not put together: each is a few rows of `frames`."""

    frames: Any  # an array, or a tensor on the device
    next_frames: Any
    steps: Transition  # `obs` and `next_obs` hold row numbers, [T, N, stack]
    extras: Extras
    step: int


class Update(NamedTuple):
    """Left on the device, so that an update need not wait for the GPU."""

    loss: Tensor
    priorities: Tensor | None


class StoragePlan(NamedTuple):
    """What a storage will need, known before it is built."""

    nbytes: int  # the most that it can come to hold
    device_bytes: int  # the part of that which lies on the device
    host_batch_bytes: int  # arrays in which an update's data is put together
    uploaded_bytes: int  # the copy of those on a GPU
    saved_bytes: int  # in a checkpoint
    holds_all: bool = True  # False if a bound on its bytes cuts its capacity


class Stateful(Protocol):
    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None: ...


class Agent(Stateful, Protocol):
    def act(self, obs: Any, step: int) -> tuple[np.ndarray, Extras]: ...

    def observe(self, transition: Transition) -> None:
        """Sees each transition once, to gather statistics."""

    def envs_restarted(self, envs: np.ndarray | slice) -> None: ...

    def update(self, batch: Any) -> Update: ...

    @property
    def updates(self) -> int:
        """Optimiser steps so far."""

    def metrics(self) -> dict[str, float]:
        """What to log about the time since the last call."""


class Device(Protocol):
    """Where a storage may keep its data."""

    device: torch.device

    def tensor(self, array: np.ndarray | Tensor) -> Tensor: ...

    def upload(self, out: Tensor, source: np.ndarray | Tensor) -> None: ...


class Storage(Stateful, Protocol):
    @property
    def on_device(self) -> bool: ...

    def view(self, obs: np.ndarray, columns: slice) -> np.ndarray | Feed:
        """These envs' observations, in the form that is cheapest to act on."""

    def add(self, transition: Transition, extras: Extras, columns: slice = ...) -> None: ...

    @property
    def allows_acting_ahead(self) -> bool:
        """Whether no update lies between the vector step under way and the next."""

    def due(self, step: int) -> Iterator[Any]:
        """The batches to learn from by `step` that have not been handed out yet."""

    def prioritize(self, priorities: np.ndarray) -> None:
        """Takes the priorities of all the samples that the last `due` handed out."""

    def cut(self) -> None:
        """Truncates every episode at its last stored step, because the envs have restarted."""

    def metrics(self) -> dict[str, float]: ...

    @property
    def nbytes(self) -> int: ...


class EnvGroup(Protocol):
    """Envs that step together."""

    columns: slice  # its place among all the envs

    @property
    def obs(self) -> np.ndarray:
        """What to act on next."""

    def send(self, action: np.ndarray) -> None: ...

    def recv(self) -> tuple[Transition, list[Episode]]: ...


class VectorEnv(Stateful, Protocol):
    num_envs: int
    not_restored: str | None  # why the last load had to start new episodes

    @property
    def groups(self) -> Sequence[EnvGroup]: ...


class Logger(Protocol):
    def log(self, step: int, row: Mapping[str, float]) -> None: ...


class SavedArray(Protocol):
    """An array that is still on the disk, or on the device. `np.asarray` reads it."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def pieces(self, start: int, stop: int) -> Iterator[np.ndarray]:
        """These rows, a few megabytes at a time."""

    def read_into(self, out: np.ndarray) -> None: ...


PIECE_BYTES = 4 << 20


def rows_per_piece(array: np.ndarray | SavedArray) -> int:
    row_bytes = int(np.prod(array.shape[1:])) * array.dtype.itemsize
    return max(1, PIECE_BYTES // max(1, row_bytes))


def pieces_of(saved: np.ndarray | SavedArray, start: int, stop: int) -> Iterator[np.ndarray]:
    return iter([saved[start:stop]]) if isinstance(saved, np.ndarray) else saved.pieces(start, stop)


def require_same_rows(
    saved: np.ndarray | SavedArray, shape: Sequence[int], dtype: np.dtype
) -> None:
    refuse_if(
        (saved.shape[1:], saved.dtype) != (tuple(shape), dtype),
        f"The checkpoint holds rows of {saved.dtype}{list(saved.shape[1:])}, but this run needs "
        f"{dtype}{list(shape)}. Has the env or config.yaml been changed?",
    )


def restore_array(out: np.ndarray, saved: np.ndarray | SavedArray) -> None:
    """Fills the start of `out` from a saved array, without a second copy in memory."""
    target = out[: saved.shape[0]]
    if isinstance(saved, np.ndarray):
        target[...] = saved
    else:
        saved.read_into(target)


def committed_zeros(shape: int | tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros whose pages are taken now. np.zeros takes them on use, which looks like a leak."""
    return np.full(shape, 0, dtype)
