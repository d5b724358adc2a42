"""The records that pass between the parts of a run, and what each part must offer.

Shapes: N envs, T vector steps, B samples. A step is one transition in one env.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from rlref.errors import refuse_if

if TYPE_CHECKING:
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
    """One step of N envs."""

    obs: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_obs: np.ndarray  # the true successor, also at an episode's end
    terminated: np.ndarray  # the return ends here: the game is over, or a life is lost
    truncated: np.ndarray  # the episode was cut, and the return goes on beyond it
    reset: np.ndarray  # the env restarted, so the next `obs` is not this `next_obs`
    info: Mapping[str, np.ndarray] = {}  # `env.info_keys` and `is_success`; NaN where missing


class Batch(SimpleNamespace):
    """Named tensors on the device, with a row for each sample, such as `obs` and `action`.

    A storage's also has the number `step`: when it fell due, whatever the number of envs.
    """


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
    """rlref.Agent says what each of these does."""

    def act(self, obs: Tensor, step: int) -> tuple[np.ndarray, Extras]: ...

    def observe(self, transition: Transition) -> Transition: ...

    def track(self, transition: Transition) -> None: ...

    def update(self, batch: Any) -> None: ...

    def cut(self) -> None: ...

    @property
    def updates(self) -> int: ...

    def metrics(self) -> dict[str, float]: ...


class Storage(Stateful, Protocol):
    def view(self, obs: np.ndarray, columns: slice) -> Tensor:
        """These envs' observations on the device, by the cheapest way there."""

    def add(self, transition: Transition, extras: Extras, columns: slice = ...) -> None: ...

    @property
    def allows_acting_ahead(self) -> bool:
        """Whether no update lies between the vector step under way and the next."""

    def due(self, step: int) -> Iterator[Batch]:
        """The batches to learn from by `step`. Each holds until the next is asked for."""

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


def restore_array(out: np.ndarray, saved: Any) -> None:
    """Fills the start of `out` from a saved array, without a second copy in memory."""
    target = out[: saved.shape[0]]
    if isinstance(saved, np.ndarray):
        target[...] = saved
    else:
        saved.read_into(target)


def committed_zeros(shape: int | tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros whose pages are taken now. np.zeros takes them on use, which looks like a leak."""
    return np.full(shape, 0, dtype)
