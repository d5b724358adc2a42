"""Turning stop signals into a flag that the run reads at its next safe point."""

import os
import signal
import threading
from contextlib import suppress
from time import monotonic
from types import FrameType, TracebackType
from typing import Any, Self

STOP_SIGNALS = tuple(
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGHUP")
    if hasattr(signal, name)
)
ECHO_SECONDS = 0.05
"""Launchers such as `timeout` pass on a Ctrl-C that the process has already had."""


class StopSignals:
    """While entered, `received` is the first stop signal's number. A second Ctrl-C raises."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._first_ctrl_c_at: float | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                if number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN:
                    continue  # started under nohup
                self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, kind: type | None, error: object, trace: TracebackType | None) -> None:
        while self._previous:
            number, handler = self._previous.popitem()
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self.received is None:
            self.received = number
        if number != signal.SIGINT:
            return
        if self._first_ctrl_c_at is None:
            self._first_ctrl_c_at = monotonic()
            with suppress(OSError):  # in `rlref train 2>&1 | tee`, the same Ctrl-C has ended tee
                os.write(2, b"\nSaving, then stopping. Press Ctrl-C again to stop at once.\n")
        elif monotonic() - self._first_ctrl_c_at > ECHO_SECONDS:
            raise KeyboardInterrupt
