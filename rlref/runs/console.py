"""What a person sees while a run trains."""

import logging
import os
import sys
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from time import monotonic
from typing import Any

from tqdm import tqdm

from rlref.units import format_seconds

log = logging.getLogger(__name__)

PLAIN_LINE_SECONDS = 10.0
RECENT_EPISODES = 20


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        stream = sys.stderr if warning else sys.stdout
        try:
            tqdm.write(("Warning: " if warning else "") + record.getMessage(), file=stream)
            stream.flush()
        except BrokenPipeError:
            # Python would flush again as it exits, and turn the exit status into 120.
            with suppress(OSError), open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())
        except (OSError, ValueError):  # a closed terminal must not end a run
            pass


def show_messages() -> None:
    """Prints the `rlref` logger's messages, unless the caller has given it a handler."""
    logger = logging.getLogger("rlref")
    if not logger.handlers:
        logger.addHandler(_AboveTheBar())
        logger.propagate = False
        if logger.level == logging.NOTSET:
            logger.setLevel(logging.INFO)


def _bar_size() -> dict[str, Any]:
    with suppress(OSError, ValueError):
        if all(os.get_terminal_size(sys.stderr.fileno())):
            return {"dynamic_ncols": True}
    return {"ncols": 80, "nrows": 24}  # tqdm draws nothing on a terminal that gives no size


class Progress:
    """A bar on a terminal; elsewhere, a plain line now and then."""

    def __init__(self, step: int, total_steps: int, label: str = "") -> None:
        self._total_steps, self._label = total_steps, label
        self._returns: deque[float] = deque(maxlen=RECENT_EPISODES)
        self._shown_step, self._shown_at = step, monotonic()
        self._bar = None
        if sys.stderr.isatty() and not label:
            self._bar = tqdm(
                **_bar_size(),
                miniters=1,
                initial=step,
                total=total_steps,
                unit=" steps",
                unit_scale=True,
                smoothing=0.03,
            )

    def log(self, step: int, row: Mapping[str, float]) -> None:
        if "episode/return" in row:
            self._returns.append(row["episode/return"])
        elif "eval/return" in row:
            cut = (
                f"; {row['eval/truncated']} cut at the time limit" if row["eval/truncated"] else ""
            )
            log.info(f"{self._label}step {step:,}: evaluation {row['eval/return']:.6g}{cut}")

    def leave_out(self, seconds: float) -> None:
        """Time that was not spent training, and says nothing of its speed."""
        self._shown_at += seconds

    def time_from(self, step: int) -> None:
        """Forgets the time so far, which says nothing of the speed from here on."""
        if self._bar:
            self._bar.unpause()
            self._bar.update(step - self._shown_step)
        self._shown_step, self._shown_at = step, monotonic()

    def advance(self, step: int, last: bool = False) -> None:
        elapsed = max(monotonic() - self._shown_at, 1e-9)
        if step == self._shown_step or not (
            last or elapsed > (0.5 if self._bar else PLAIN_LINE_SECONDS)
        ):
            return
        score = f"{sum(self._returns) / len(self._returns):.4g}" if self._returns else "none yet"
        if self._bar:
            self._bar.set_postfix_str(f"return {score}", refresh=False)
            self._bar.update(step - self._shown_step)
        else:
            speed = (step - self._shown_step) / elapsed
            left = format_seconds((self._total_steps - step) / speed)
            log.info(
                f"{self._label}step {step:,} of {self._total_steps:,}: return {score}, "
                f"{speed:,.0f} steps/s, {left} left"
            )
        self._shown_step, self._shown_at = step, monotonic()

    def close(self) -> None:
        if self._bar:
            self._bar.close()
