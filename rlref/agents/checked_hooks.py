"""Checks round a user's `act` and `observe`, so that what they return is stored as it was meant."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from rlref.core import IDLE, Extras, Transition
from rlref.errors import NonFiniteError, RlrefError, refuse_if

_TAKEN = {*Transition._fields, IDLE, "discount", "weight", "step", "priorities", "shape"}
_TAKEN |= {"frames", "frame_ids", "oldest_frame_id", "slots", "window", "powers"}


def _array(value: Any, dtype: Any = None) -> np.ndarray:
    """A copy, since the agent may go on to change its own."""
    return np.array(value.numpy(force=True) if isinstance(value, Tensor) else value, dtype)


class CheckedAct:
    def __init__(self, act: Callable[[Tensor, int], Any], needs_value: bool) -> None:
        self._act, self._needs_value = act, needs_value
        self._first: dict[str, np.ndarray] | None = None  # the storage's columns follow these

    def __call__(self, obs: Tensor, step: int) -> tuple[np.ndarray, Extras]:
        result = self._act(obs.clone(), step)  # the storage reuses its own tensor
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise RlrefError(f"act must return (action, extras), not {result!r:.80}.")
        action, extras = _array(result[0]), {name: _array(x) for name, x in result[1].items()}
        for name, rows in [("action", action), *extras.items()]:
            refuse_if(
                rows.shape[:1] != obs.shape[:1] or rows.dtype.kind not in "biuf",
                f"act's `{name}` must be numbers, with a row for each of the {len(obs)} envs.",
            )
        if self._first is None:
            self._first = extras
            for name in sorted(extras.keys() & _TAKEN):
                raise RlrefError(f"act's extra `{name}` has a name of the storage's. Rename it.")
            refuse_if(
                self._needs_value and "value" not in extras,
                "act must return the extras that super().act gave it, with any of its own.",
            )
        for name in extras.keys() | self._first.keys():
            refuse_if(
                name not in extras
                or name not in self._first
                or not np.can_cast(extras[name].dtype, self._first[name].dtype, "same_kind"),
                f"act must return `{name}` at every step, with the type that it had at the first.",
            )
        return action, extras


class CheckedObserve:
    def __init__(self, observe: Callable[[Transition], Any]) -> None:
        self._observe = observe

    def __call__(self, original: Transition) -> Transition:
        given = original
        if original.obs.ndim == 2:  # so that a change in place shows; pixels are too dear to copy
            given = original._replace(obs=original.obs.copy(), next_obs=original.next_obs.copy())
        changed = self._observe(given)
        changed = given if changed is None else changed
        if not isinstance(changed, Transition):
            raise RlrefError(f"observe must return a transition or None, not {changed!r:.80}.")
        for name in ("obs", "next_obs", "reset"):
            found, expected = getattr(changed, name), getattr(original, name)
            refuse_if(
                found is not expected and not np.array_equal(found, expected),
                f"observe may not change {name}, since each observation is stored once, as it was "
                "acted on. Change it in env.wrappers, or in the batch that update is given.",
            )
        arrays: dict[str, Any] = {}
        for name in ("action", "reward", "terminated", "truncated"):
            expected = getattr(original, name)
            arrays[name] = _array(getattr(changed, name), expected.dtype)
            refuse_if(
                arrays[name].shape != expected.shape,
                f"observe returned a {name} of shape {arrays[name].shape}. It must keep the shape "
                f"{expected.shape}, with a row for each env.",
            )
        if not np.isfinite(arrays["reward"]).all():
            raise NonFiniteError(f"observe returned the rewards {arrays['reward']}.")
        arrays["truncated"] |= original.reset & ~arrays["terminated"]  # no return crosses a restart
        return original._replace(**arrays)
