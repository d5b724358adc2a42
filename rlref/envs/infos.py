"""Numbers from an env's `info`, and what they come to over an episode."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlref.core import State
from rlref.envs.contract import BrokenContract
from rlref.envs.wrappers import SKIPPED_INFOS, Info

SUCCESS = "is_success"
Numbers = Mapping[str, np.ndarray]
"""Of one step, by key: [N], with NaN where an env's info lacks it. KEY_sum is over its frames."""


def number_in(info: Info, key: str) -> float:
    if (value := info.get(key)) is None:
        return np.nan
    try:
        if not isinstance(value, str):
            return float(np.asarray(value).item())
    except (TypeError, ValueError):
        pass
    raise not_a_number(key, value)


def not_a_number(key: str, value: Any) -> BrokenContract:
    return BrokenContract(
        f"info[{key!r}] is {value!r:.80}, and env.info_keys needs one number there."
    )


def numbers_of(infos: Sequence[Info], keys: Sequence[str]) -> Numbers:
    numbers = {}
    for key in keys:
        frames = [
            [number_in(each, key) for each in (*info.get(SKIPPED_INFOS, ()), info)]
            for info in infos
        ]
        given = [[value for value in values if value == value] for values in frames]
        numbers[key] = np.array([values[-1] if values else np.nan for values in given])
        numbers[f"{key}_sum"] = np.array(list(map(sum, given)), np.float64)
    for info in infos:
        if SUCCESS in info and SUCCESS not in numbers:
            numbers[SUCCESS] = np.array([_verdict(info.get(SUCCESS)) for info in infos])
    return numbers


def _verdict(value: Any) -> float:
    """Nobody asked for it, so what is not one number is passed over."""
    value = np.asarray(value)
    return float(value.item()) if value.size == 1 and value.dtype.kind in "biuf" else np.nan


class Tally:
    """Each key's last value and its sum, in the episodes that N envs are playing."""

    def __init__(self, num_envs: int, keys: Sequence[str]) -> None:
        self._keys = keys
        self._last = np.full((len(keys) + 1, num_envs), np.nan)  # the last row is the success
        self._sums = np.zeros((len(keys), num_envs))
        self._reports_success = False
        self.in_use = bool(keys)  # or else no episode has any numbers

    def add(self, numbers: Numbers) -> None:
        for last, key in zip(self._last, (*self._keys, SUCCESS), strict=True):
            if key in numbers:
                np.copyto(last, numbers[key], where=~np.isnan(numbers[key]))
        if SUCCESS in numbers and not np.isnan(numbers[SUCCESS]).all():
            self.in_use = self._reports_success = True
        for total, key in zip(self._sums, self._keys, strict=True):
            total += numbers[f"{key}_sum"]

    def close(self, env: int) -> dict[str, float]:
        """The numbers of this env's episode, which has ended."""
        *values, success = self._last[:, env].tolist()
        totals: dict[str, float] = {}
        for key, last, total in zip(self._keys, values, self._sums[:, env].tolist(), strict=True):
            totals |= {key: last, f"{key}_sum": total} if last == last else {f"{key}_sum": total}
        if self._reports_success:  # many envs speak of it only when there is some
            totals["success"] = float(success > 0)
        self._last[:, env], self._sums[:, env] = np.nan, 0
        return totals

    def clear(self) -> None:
        self._last[:], self._sums[:] = np.nan, 0

    def state_dict(self) -> State:
        return {"last": self._last, "sums": self._sums, "success": self._reports_success}

    def load_state_dict(self, state: State) -> None:
        self._last, self._sums = np.array(state["last"]), np.array(state["sums"])
        self._reports_success = state["success"]
        self.in_use = bool(self._keys or self._reports_success)


def means_of(episodes: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Each number's mean over the episodes that have it; an episode silent on success failed."""
    names = dict.fromkeys(name for numbers in episodes for name in numbers)
    means = {
        name: float(np.mean([numbers[name] for numbers in episodes if name in numbers]))
        for name in names
    }
    if means.pop("success", None) is not None:
        means["success_rate"] = float(np.mean([numbers.get("success", 0) for numbers in episodes]))
    return means
