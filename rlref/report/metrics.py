"""Reads a run's metrics.jsonl as a stream, in memory that does not grow with its episodes."""

import math
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeGuard

import msgspec
import numpy as np

BLOCK_BYTES = 1 << 18
BINS = 1024
SMOOTHING_SHARE = 0.05  # of a run's steps: the window over which training returns are averaged
_OF_EVERY_EVALUATION = {"eval/return", "eval/return_std", "eval/length", "eval/cut"}


class Row(msgspec.Struct):
    """What a report needs of each line. JSON has no NaN, so that stands for a missing return."""

    step: Annotated[float, msgspec.Meta(ge=0, lt=1e15)]
    episode_return: float = msgspec.field(default=math.nan, name="episode/return")
    eval_return: float = msgspec.field(default=math.nan, name="eval/return")
    seconds: float | None = msgspec.field(default=None, name="time/wall_seconds")


class Curve(NamedTuple):
    x: np.ndarray
    y: np.ndarray


class BinnedSeries:
    """Values by step, summed in a fixed number of bins that widen as the steps grow."""

    def __init__(self) -> None:
        self._width = 1.0
        self._sums = np.zeros((3, BINS))  # rows: count, step, value

    def __len__(self) -> int:
        return int(self._sums[0].sum())

    def add(self, steps: np.ndarray, values: np.ndarray) -> None:
        """Passes over NaN."""
        steps, values = steps[~np.isnan(values)], values[~np.isnan(values)]
        while steps.max(initial=0) >= self._width * BINS:
            pairs = self._sums[:, 0::2] + self._sums[:, 1::2]
            self._sums = np.hstack([pairs, np.zeros_like(pairs)])
            self._width *= 2
        bins = (steps / self._width).astype(np.intp)
        for sums, weights in zip(self._sums, (None, steps, values), strict=True):
            sums += np.bincount(bins, weights, minlength=BINS)

    def means(self) -> Curve:
        """The mean step and mean value of each bin that holds anything."""
        counts, steps, values = self._sums[:, self._sums[0] > 0]
        return Curve(steps / counts, values / counts)

    def smoothed(self, window_steps: float) -> Curve:
        """The mean of the values in a window centred on each bin, so the curve does not lag."""
        filled = self._sums[:, self._sums[0] > 0]
        steps = filled[1] / filled[0]
        totals = np.hstack([np.zeros((3, 1)), filled.cumsum(axis=1)])
        first = np.searchsorted(steps, steps - window_steps / 2, side="left")
        last = np.searchsorted(steps, steps + window_steps / 2, side="right")
        counts, _, values = totals[:, last] - totals[:, first]
        return Curve(steps, values / counts)


class Evaluation(NamedTuple):
    step: float
    score: float
    seconds: float | None


@dataclass
class Log:
    episodes: BinnedSeries = field(default_factory=BinnedSeries)
    clock: BinnedSeries = field(default_factory=BinnedSeries)
    evaluations: list[Evaluation] = field(default_factory=list)
    numbers: dict[str, float] = field(default_factory=dict)  # from infos, in the last evaluation
    truncated: float = 0.0  # episodes of the last evaluation
    last_step: float = 0.0
    bad_lines: int = 0  # not a row with a step, or with a return that is not a finite number

    def add_lines(self, lines: list[bytes]) -> None:
        decoder, rows = msgspec.json.Decoder(Row), []
        for line in filter(bytes.strip, lines):
            try:
                row = decoder.decode(line)
                if not math.isnan(row.eval_return):
                    self._add_evaluation(row, msgspec.json.decode(line))
                rows.append((row.step, row.episode_return, row.seconds))
            except (ValueError, RecursionError):
                self.bad_lines += 1
        steps, returns, seconds = np.array(rows, float).reshape(-1, 3).T
        self.episodes.add(steps, returns)
        self.clock.add(steps, seconds)
        self.last_step = float(steps.max(initial=self.last_step))

    def _add_evaluation(self, row: Row, logged: dict[str, float]) -> None:
        # A resume that goes back to a checkpoint replaces what was logged after it.
        while self.evaluations and self.evaluations[-1].step >= row.step:
            self.evaluations.pop()
        self.evaluations.append(Evaluation(row.step, row.eval_return, row.seconds))
        self.numbers = {
            name.removeprefix("eval/"): value
            for name, value in logged.items()
            if name.startswith("eval/") and name not in _OF_EVERY_EVALUATION and is_finite(value)
        }
        self.truncated = self.numbers.pop("truncated", 0)

    def training_curve(self, run_steps: float) -> Curve:
        return self.episodes.smoothed(SMOOTHING_SHARE * run_steps)

    def evaluation_curve(self) -> Curve:
        steps, scores, _ = np.array(self.evaluations, float).reshape(-1, 3).T
        return Curve(steps, scores)

    def seconds_at(self, steps: np.ndarray) -> np.ndarray:
        """Wall time between the timed rows, since episode rows have none. NaN without any."""
        if len(self.clock) == 0:
            return np.full(len(steps), np.nan)
        timed = self.clock.means()
        return np.interp(steps, [0, *timed.x], [0, *timed.y])


def is_finite(value: Any) -> TypeGuard[float]:
    """Whether a value from a file is a number that a float can hold."""
    return type(value) in (int, float) and abs(value) <= sys.float_info.max


def read_log(path: Path) -> Log:
    log = Log()
    with path.open("rb") as file:
        while lines := file.readlines(BLOCK_BYTES):
            log.add_lines(lines)
    return log
