"""Turning stop signals into a flag that the run reads at its next safe point."""

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from time import monotonic
from types import FrameType
from typing import Self

from rlref.envs.children import STOP_SIGNALS, keep_forks_terminable
from rlref.errors import Interrupted

__all__ = ["STOP_SIGNALS", "StopSignals"]

ECHO_SECONDS = 0.05
"""Launchers such as `timeout` pass on a signal that the process has already had."""
GRACE_SECONDS = 5.0
"""For closing envs and files after a second signal."""
_INSISTENT = (signal.SIGINT, signal.SIGTERM)  # schedulers send the others ahead of a SIGTERM


class StopSignals:
    """While entered, `received` is the first stop signal's number.

    A second SIGINT or SIGTERM raises, and ends the process if raising does not.
    """

    def __init__(self) -> None:
        self.received: int | None = None
        self._first_at: float | None = None
        self._handled, self._raised = 0, False
        self._undo = ExitStack()

    def __enter__(self) -> Self:
        undo = self._undo
        if threading.current_thread() is not threading.main_thread():
            return self
        keep_forks_terminable()
        for number in STOP_SIGNALS:
            if number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN:
                continue  # started under nohup
            previous = signal.signal(number, self._note)
            undo.callback(signal.signal, number, signal.SIG_DFL if previous is None else previous)
        reader, writer = map(undo.enter_context, socket.socketpair())
        over = threading.Event()
        watcher = threading.Thread(target=self._enforce, args=(reader, over), daemon=True)
        watcher.start()
        undo.callback(watcher.join)
        undo.callback(writer.shutdown, socket.SHUT_WR)
        undo.callback(over.set)
        writer.setblocking(False)
        undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Takes the signals back from a library that claims them inside the block."""
        handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                if handler == self._note:
                    signal.signal(number, handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self.received is None:
            self.received = number
        if number not in _INSISTENT:
            return
        self._handled += 1
        if self._first_at is None:
            self._first_at = monotonic()
            if number == signal.SIGINT:
                _say("\nSaving, then stopping. Press Ctrl-C again to stop at once.")
        elif monotonic() - self._first_at > ECHO_SECONDS:
            self._raised = True
            raise KeyboardInterrupt if number == signal.SIGINT else Interrupted(number)

    def _enforce(self, reader: socket.socket, over: threading.Event) -> None:
        """Handlers do not run inside a library's call, and an env may swallow what they raise."""
        count = 0
        while arrived := reader.recv(1):
            number = arrived[0]
            if number in STOP_SIGNALS and self.received is None:
                self.received = number
            count += number in _INSISTENT
            if number not in _INSISTENT or count == 1 or over.wait(GRACE_SECONDS):
                continue
            if self._raised or self._handled < count:
                _say("The run did not stop when asked twice, so it is ended. Its last save stands.")
                os._exit(128 + number)


def _say(line: str) -> None:
    with suppress(OSError):  # in `rlref train 2>&1 | tee`, the same Ctrl-C has ended tee
        os.write(2, f"{line}\n".encode())
