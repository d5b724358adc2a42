"""What a person sees while a run trains."""

import errno
import io
import logging
import os
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import TYPE_CHECKING, Any, TextIO

from tqdm import tqdm

from rlref.files import cannot_write
from rlref.units import format_seconds

if TYPE_CHECKING:
    from rlref.trainer import Trainer

log = logging.getLogger(__name__)

BAR_SECONDS, PLAIN_LINE_SECONDS = 0.5, 10.0
CUT_MARK = " (cut: the env is endless)"
RECENT_EPISODES = 20
_READER_IS_GONE = (errno.EPIPE, errno.EIO, errno.EBADF, errno.ECONNRESET)


class _Outlet(io.FileIO):
    """Discards what cannot be written: no work is lost because nobody is reading."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.error = error
            return len(data)


def _raw(stream: TextIO) -> object:
    buffer = getattr(stream, "buffer", None)
    return getattr(buffer, "raw", buffer)


def _through_outlet(stream: TextIO) -> TextIO:
    if not isinstance(_raw(stream), io.FileIO):  # a notebook's, or Windows' console
        return stream
    stream.flush()
    outlet = io.BufferedWriter(_Outlet(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(outlet, stream.encoding, stream.errors, line_buffering=True)


@contextmanager
def forgiving_output() -> Iterator[None]:
    """Lets a command finish though its output is closed. Output lost to a full disk is an error."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            # This takes the closed descriptor, which a run's own files would otherwise get.
            setattr(sys, name, nowhere := open(os.devnull, mode))  # noqa: SIM115
            os.set_inheritable(nowhere.fileno(), True)
    out, err = _through_outlet(sys.stdout), _through_outlet(sys.stderr)
    with redirect_stdout(out), redirect_stderr(err):
        yield
    out.flush()
    if (error := getattr(_raw(out), "error", None)) and error.errno not in _READER_IS_GONE:
        raise cannot_write("the standard output", error)


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        prefix, stream = ("Warning: ", sys.stderr) if warning else ("", sys.stdout)
        with suppress(OSError, ValueError), tqdm.external_write_mode(stream):
            try:
                print(prefix + record.getMessage(), file=stream, flush=True)
            except OSError:  # Python would flush again as it exits, and make the status 120
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def show_messages() -> None:
    """Prints the `rlref` logger's messages, unless the caller has given it a handler."""
    logger = logging.getLogger("rlref")
    if not logger.handlers:
        logger.addHandler(_AboveTheBar())
        logger.propagate = False
        if logger.level == logging.NOTSET:
            logger.setLevel(logging.INFO)


@contextmanager
def quietly(quiet: bool) -> Iterator[None]:
    logger = logging.getLogger("rlref")
    level = logger.level
    logger.setLevel(max(level, logging.WARNING) if quiet else level)
    try:
        yield
    finally:
        logger.setLevel(level)


def _bar_size() -> dict[str, Any]:
    with suppress(OSError, ValueError):
        if all(os.get_terminal_size(sys.stderr.fileno())):
            return {"dynamic_ncols": True}
    return {"ncols": 80, "nrows": 24}  # tqdm draws nothing on a terminal that gives no size


def _in_notebook() -> bool:
    """A kernel must be running: other libraries import its modules anywhere."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class ProgressBar:
    """A bar on a terminal or in a notebook; elsewhere, a plain line now and then.

    It goes by the trainer's own clock, which stands still during evaluations.
    """

    def __init__(self, trainer: "Trainer", total_steps: int, label: str) -> None:
        self._trainer, self._total_steps, self._label = trainer, total_steps, label
        self._returns: deque[float] = deque(maxlen=RECENT_EPISODES)
        self._shown_step, self._shown_seconds = trainer.step, sum(trainer.seconds.values())
        self._not_begun = {part: trainer.seconds[part] for part in ("acting", "learning")}
        self._bar = None
        redraws = sys.stderr and (sys.stderr.isatty() or _in_notebook())
        if redraws and not label and log.isEnabledFor(logging.INFO):
            self._bar = tqdm(
                **_bar_size(),
                miniters=1,
                initial=trainer.step,
                total=total_steps,
                unit=" steps",
                unit_scale=True,
                smoothing=0.03,
            )

    def log(self, step: int, row: Mapping[str, float]) -> None:
        if "episode/return" in row:
            self._returns.append(row["episode/return"])
        elif "eval/return" in row:
            line = f"{self._label}step {step:,}: evaluation {row['eval/return']:.6g}"
            if "eval/cut" in row:
                line += CUT_MARK
            elif row["eval/truncated"]:
                line += f"; {row['eval/truncated']} cut at the time limit"
            if "eval/success_rate" in row:
                line += f"; success rate {row['eval/success_rate']:.0%}"
            log.info(line)

    def advance(self, last: bool = False) -> None:
        step, parts = self._trainer.step, self._trainer.seconds
        steps, seconds = step - self._shown_step, sum(parts.values()) - self._shown_seconds
        not_begun = {part: then for part, then in self._not_begun.items() if parts[part] == then}
        if not_begun != self._not_begun and not last:
            # The first action and the first update may each have waited a minute for the compiler.
            self._not_begun = not_begun
            if self._bar:
                self._bar.unpause()
                self._bar.update(steps)
        elif steps and (last or seconds > (BAR_SECONDS if self._bar else PLAIN_LINE_SECONDS)):
            self._show(step, steps / max(seconds, 1e-9))
        else:
            return
        self._shown_step, self._shown_seconds = step, sum(parts.values())

    def _show(self, step: int, speed: float) -> None:
        score = f"{sum(self._returns) / len(self._returns):.4g}" if self._returns else "none yet"
        if self._bar:
            self._bar.set_postfix_str(f"return {score}", refresh=False)
            self._bar.update(step - self._shown_step)
        else:
            log.info(
                f"{self._label}step {step:,} of {self._total_steps:,}: return {score}, "
                f"{speed:,.0f} steps/s, {format_seconds((self._total_steps - step) / speed)} left"
            )

    def close(self) -> None:
        if self._bar:
            self._bar.close()
