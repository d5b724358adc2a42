"""A run's child processes, workers and an env's own: their signals, their size and their end."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

import psutil

STOP_SIGNALS = tuple(
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGHUP")
    if hasattr(signal, name)
)
WORKER_NAME = "rlref-env"
UNGUARDED_EXIT = 97


def leave_if_worker() -> None:
    """A spawned worker imports the user's script, and without a guard that trains again."""
    if multiprocessing.current_process().name == WORKER_NAME:
        sys.exit(UNGUARDED_EXIT)


@cache
def keep_forks_terminable() -> None:
    """Otherwise an env's `child.terminate()` would be caught, and its `child.join()` would hang."""

    def caught_by_rlref() -> bool:
        return getattr(signal.getsignal(signal.SIGTERM), "__module__", "").startswith("rlref.")

    def hold() -> None:  # a signal that reaches the child before `in_child` would be lost
        if caught_by_rlref():
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})

    def in_parent() -> None:
        if caught_by_rlref():
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})

    def in_child() -> None:
        if caught_by_rlref():
            signal.set_wakeup_fd(-1)
            for number in STOP_SIGNALS:  # Ctrl-C reaches the whole group, and the run must save
                ends = number == signal.SIGTERM
                signal.signal(number, signal.SIG_DFL if ends else signal.SIG_IGN)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=hold, after_in_parent=in_parent, after_in_child=in_child)


def kill_with_descendants(pid: int) -> None:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        for victim in (*process.children(recursive=True), process):
            with suppress(psutil.Error):
                victim.kill()


def total_bytes(processes: Iterable[psutil.Process], unique: bool) -> int:
    """A forked worker's resident size includes the pages that it shares with the trainer."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):  # it has ended
            total += process.memory_full_info().uss if unique else process.memory_info().rss
    return total


def footprint_bytes() -> int:
    """Of this process and all that it has started."""
    process = psutil.Process()
    return process.memory_info().rss + total_bytes(process.children(recursive=True), unique=True)
