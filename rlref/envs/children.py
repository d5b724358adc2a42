"""A run's child processes, workers and an env's own: their signals, their size and their end."""

import atexit
import multiprocessing
import os
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial
from typing import Any
from weakref import proxy

import psutil

STOP_SIGNALS = tuple(
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGHUP")
    if hasattr(signal, name)
)
WORKER_NAME = "rlref-env"
_SHIELDED_NAME = "rlref-vector-env"
UNGUARDED_EXIT = 97


def leave_if_worker() -> None:
    """A spawned worker imports the user's script, and without a guard that trains again."""
    if multiprocessing.current_process().name == WORKER_NAME:
        sys.exit(UNGUARDED_EXIT)


def run_catches_signals() -> bool:
    return getattr(signal.getsignal(signal.SIGTERM), "__module__", "").startswith("rlref.")


def outlast_stop_signals() -> None:
    """In a worker. A terminal or Slurm signals the whole group, and the run needs it to save."""
    for number in STOP_SIGNALS:  # an ignored SIGTERM would stay so in the programs that it starts
        signal.signal(number, (lambda *_: None) if number == signal.SIGTERM else signal.SIG_IGN)
    keep_forks_terminable()


def end_by_kill(workers: Iterable[Any]) -> None:
    """Gymnasium, and Python as it exits, end workers by the signal that these now outlast."""
    for worker in workers:
        worker.terminate, worker.name = partial(type(worker).kill, proxy(worker)), _SHIELDED_NAME
    atexit.unregister(_kill_shielded)
    atexit.register(_kill_shielded)


def _kill_shielded() -> None:
    for child in multiprocessing.active_children():
        if child.name == _SHIELDED_NAME:
            child.kill()


@cache
def keep_forks_terminable() -> None:
    """Otherwise an env's `child.terminate()` would be caught, and its `child.join()` would hang."""

    def hold() -> None:  # a signal that reaches the child before `in_child` would be lost
        if run_catches_signals():
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})

    def in_parent() -> None:
        if run_catches_signals():
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})

    def in_child() -> None:
        if run_catches_signals():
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
