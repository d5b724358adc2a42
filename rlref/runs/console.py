"""What a person sees while a run trains."""

import errno
import logging
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from time import monotonic
from typing import Any, TextIO

from tqdm import tqdm

from rlref.files import cannot_write
from rlref.units import format_seconds

log = logging.getLogger(__name__)

PLAIN_LINE_SECONDS = 10.0
RECENT_EPISODES = 20
_READER_IS_GONE = (errno.EPIPE, errno.EIO, errno.EBADF, errno.ECONNRESET)


class _ForgivingStream:
    """Once a write fails, the rest is discarded: no work is lost because nobody is reading."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.error: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._attempt(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, call: Callable[..., object], *arguments: str) -> None:
        try:
            call(*arguments)
        except OSError as error:
            self.error = error
            # Python would flush again as it exits, and turn the exit status into 120.
            with suppress(OSError), open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextmanager
def forgiving_output() -> Iterator[None]:
    """Lets a command finish though its output is closed. Output lost to a full disk is an error."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            # This takes the closed descriptor, which a run's own files would otherwise get.
            setattr(sys, name, nowhere := open(os.devnull, mode))  # noqa: SIM115
            os.set_inheritable(nowhere.fileno(), True)
    out: Any = _ForgivingStream(sys.stdout)
    err: Any = _ForgivingStream(sys.stderr)
    with redirect_stdout(out), redirect_stderr(err):
        try:
            yield
        finally:
            out.flush()
            err.flush()
    if out.error is not None and out.error.errno not in _READER_IS_GONE:
        raise cannot_write("the standard output", out.error)


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        if (target := sys.stderr if warning else sys.stdout) is not None:
            stream = _ForgivingStream(target)
            with suppress(OSError, ValueError), tqdm.external_write_mode(target):
                stream.write(("Warning: " if warning else "") + record.getMessage() + "\n")
                stream.flush()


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
    """A bar on a terminal or in a notebook; elsewhere, a plain line now and then."""

    def __init__(self, step: int, total_steps: int, label: str = "") -> None:
        self._total_steps, self._label = total_steps, label
        self._returns: deque[float] = deque(maxlen=RECENT_EPISODES)
        self._shown_step, self._shown_at = step, monotonic()
        self._bar = None
        redraws = sys.stderr and (sys.stderr.isatty() or _in_notebook())
        if redraws and not label and log.isEnabledFor(logging.INFO):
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
            if "eval/success_rate" in row:
                cut += f"; success rate {row['eval/success_rate']:.0%}"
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
