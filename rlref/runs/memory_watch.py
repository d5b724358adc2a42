"""Noticing a leak while there is still time to act, and stopping before the system does."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

import psutil

from rlref.runs.limits import Limit, MemoryLimits
from rlref.units import format_bytes, format_seconds

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.1
KEPT_SAMPLES = 64
MIN_LEAK_BYTES = 30_000_000
RESERVE_BYTES = (50_000_000, 400_000_000)  # a twentieth of the limit, within these bounds


class Sample(NamedTuple):
    seconds: float
    step: int
    unexplained_bytes: int


def steady_growth(samples: Sequence[Sample]) -> tuple[Sample, Sample] | None:
    """The ends of a rise that has gone on throughout. One jump, or a passing peak, is not a leak."""
    size = len(samples) // 4
    if size < 2:
        return None
    quarters = (
        samples[start : start + size] for start in range(len(samples) % 4, len(samples), size)
    )
    floors = [min(quarter, key=lambda sample: sample.unexplained_bytes) for quarter in quarters][
        1:4
    ]
    first, middle, last = (floor.unexplained_bytes for floor in floors)
    if last - first > MIN_LEAK_BYTES and min(middle - first, last - middle) > (last - first) / 5:
        return floors[0], floors[-1]
    return None


class MemoryWatch:
    def __init__(
        self, limits: MemoryLimits, planned_bytes: int, workers: Sequence[int] = ()
    ) -> None:
        """`planned_bytes` is the plan for this process without its storage."""
        self._limits, self._planned_bytes = limits, planned_bytes
        self._workers = [psutil.Process(pid) for pid in workers]
        self._workers_at_start = self._worker_bytes()
        self._samples: list[Sample] = []
        self._looks, self._stride = 0, 1
        self._next_look = 0.0
        self._used_bytes: int | None = None
        self._warned = False

    def _worker_bytes(self) -> int:
        with suppress(psutil.Error):
            return sum(worker.memory_info().rss for worker in self._workers)
        return 0

    def look(self, step: int, storage_bytes: int) -> str | None:
        """Warns of a leak, once. Returns the reason if the run should save and stop now."""
        if (now := monotonic()) < self._next_look:
            return None
        self._next_look = now + LOOK_SECONDS
        used = self._limits.rss_bytes() + self._worker_bytes() - self._workers_at_start
        last_rise, self._used_bytes = max(0, used - (self._used_bytes or used)), used
        limits = self._limits.now()
        self._record(
            Sample(now, step, used - storage_bytes), min(limits, key=lambda x: x.free_bytes)
        )
        for limit in limits:
            reserve = min(max(limit.total_bytes // 20, RESERVE_BYTES[0]), RESERVE_BYTES[1])
            if limit.free_bytes < reserve + min(last_rise, RESERVE_BYTES[1]):
                return (
                    f"Memory is close to its limit: this run holds {format_bytes(used)} (storage "
                    f"{format_bytes(storage_bytes)}), and {limit.name} leaves "
                    f"{format_bytes(max(0, limit.free_bytes))}. Look for a leak in the env, or "
                    "give the run more memory."
                )
        return None

    def _record(self, sample: Sample, tightest: Limit) -> None:
        self._looks += 1
        if self._warned or self._looks % self._stride:
            return
        self._samples.append(sample)
        if len(self._samples) > KEPT_SAMPLES:  # the whole run stays in view, ever more coarsely
            self._samples, self._stride = self._samples[::2], 2 * self._stride
        if sample.unexplained_bytes > self._planned_bytes and (
            rise := steady_growth(self._samples)
        ):
            self._warned = True
            seconds, steps, grown = (after - before for before, after in zip(*rise, strict=True))
            log.warning(
                f"Memory keeps growing, and the storage does not explain it: "
                f"{format_bytes(60 * grown / seconds)} a minute, {format_bytes(grown / max(steps, 1))} "
                f"a step. At this rate {tightest.name} runs out in "
                f"{format_seconds(max(0, tightest.free_bytes) * seconds / grown)}. The usual cause is a "
                "leak in the env or a wrapper: a list or cache that step or reset adds to and nothing clears."
            )
