"""Saying where an env has stopped answering. A thread looks, so stepping pays nothing for it."""

import logging
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from types import FrameType

import gymnasium as gym

from rlref.envs.simulators import InProcess
from rlref.envs.workers import STACK_SIGNAL, Workers

log = logging.getLogger(__name__)

STALL_SECONDS = 30.0
STOPPING_STALL_SECONDS = 0.5
LOOK_SECONDS = 0.2
_CALLS = {"__init__", "reset", "step", "render", "close", "answer"}


@contextmanager
def reporting_stalls(stopping: Callable[[], bool] = bool) -> Iterator[None]:
    """Warns of a call into an env that lasts long; much sooner once `stopping()`."""

    def watch() -> None:
        last_call, since, limit, warned_on_stop = None, 0.0, STALL_SECONDS, False
        while not over.wait(LOOK_SECONDS):
            frames = _frames_within_env(watched)
            if not frames or frames[0] is not last_call:
                last_call, since = frames[0] if frames else None, monotonic()
                continue
            seconds = monotonic() - since
            if stopping() and not warned_on_stop and seconds >= STOPPING_STALL_SECONDS:
                warned_on_stop = True
                _report(frames, seconds, "The run cannot save until it does. ")
            elif seconds >= limit:
                limit *= 4  # an env that is merely slow gets few warnings
                _report(frames, seconds, "")

    watched, over = threading.get_ident(), threading.Event()
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()


def _frames_within_env(thread: int) -> list[FrameType]:
    """From the call into the env, or the wait for a worker, inwards."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._current_frames()[thread])][::-1]
    for depth, frame in enumerate(frames):
        if (name := frame.f_code.co_name) in _CALLS:
            kind = Workers if name == "answer" else gym.Env
            if isinstance(frame.f_locals.get("self"), kind):
                return frames[depth:]
    return []


def _report(frames: list[FrameType], seconds: float, consequence: str) -> None:
    call = frames[0]
    owner, caller = call.f_locals["self"], (call.f_back or call).f_locals.get("self")
    if isinstance(owner, Workers):
        pid = owner.process_ids[call.f_locals["env"]]
        name, stack = f"Env {call.f_locals['env']} (worker process {pid})", ""
    else:
        envs = caller.envs if isinstance(caller, InProcess) else []
        name = f"Env {envs.index(owner)}" if owner in envs else "The env"
        lines = traceback.StackSummary.extract((frame, frame.f_lineno) for frame in frames)
        stack = "\n" + "".join(lines.format()).rstrip()
    log.warning(
        f"{name} has not answered for {seconds:.0f} s. {consequence}A second Ctrl-C or SIGTERM "
        f"stops at once, and the last save stands. It is at:{stack}"
    )
    if isinstance(owner, Workers) and STACK_SIGNAL is not None:
        with suppress(OSError):
            os.kill(pid, STACK_SIGNAL)
