"""Stepping each env in a process of its own."""

import atexit
import faulthandler
import multiprocessing
import os
import re
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import closing, suppress
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
import psutil
from gymnasium.vector.utils import CloudpickleWrapper

from rlref.envs import children
from rlref.envs.contract import BrokenContract
from rlref.envs.make import EnvMaker
from rlref.envs.outcome import Outcome
from rlref.envs.simulators import InProcess
from rlref.errors import RlrefError
from rlref.spaces import Actions

CLOSE_SECONDS = 5.0
STACK_SIGNAL = getattr(signal, "SIGURG", None)
"""Makes a worker print its stack, even from inside a library."""


class WorkerError(Exception):
    """An exception in an env in a worker process. Its text is the traceback from there."""


def _start(maker: EnvMaker, theirs: Any, ours: Any) -> Any:
    """A fork would inherit a started CUDA, in a state that nothing can use. So it spawns then."""
    torch, script = sys.modules.get("torch"), sys.modules["__main__"]
    spawns = torch is not None and torch.cuda.is_initialized()
    context: Any = multiprocessing.get_context("spawn" if spawns else None)
    get_maker: Any = _without_the_script(maker) if spawns else lambda: maker
    sent = CloudpickleWrapper(get_maker)  # it may hold a lambda
    process = context.Process(None, _serve, children.WORKER_NAME, (sent, theirs, ours, os.getpid()))
    try:
        if spawns:  # or it would run the script again, which may lack a guard where forks are usual
            sys.modules["__main__"] = ModuleType("__main__")
        process.start()
    finally:
        sys.modules["__main__"] = script
    return process


def _without_the_script(maker: EnvMaker) -> Callable[[], EnvMaker]:
    """Brings along what the script has registered, and what the env names within it."""
    registry, script = dict(gym.registry), vars(sys.modules["__main__"])
    names = re.findall(r"__main__[:.](\w+)", repr((maker.settings, registry)))
    named = {name: script[name] for name in names if name in script}

    def in_the_worker() -> EnvMaker:
        warnings.filterwarnings("ignore", ".*Overriding environment")  # as its module is imported
        gym.registry.update(registry)
        vars(sys.modules["__main__"]).update(named)
        return maker

    return in_the_worker


def _end_with(trainer_pid: int) -> None:
    with suppress(psutil.Error):
        trainer = psutil.Process(trainer_pid)
        while trainer.is_running() and trainer.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    time.sleep(0.5)  # an idle worker sees its pipe close, and closes its env
    children.kill_with_descendants(os.getpid())


def _serve(sent: Any, pipe: Any, other_end: Any, trainer: int) -> None:
    """Steps as `InProcess` does, so the results are the same and the env's infos never travel."""
    other_end.close()
    children.outlast_stop_signals()
    if STACK_SIGNAL is not None:
        faulthandler.register(STACK_SIGNAL, 2, all_threads=False)
    threading.Thread(target=_end_with, args=(trainer,), daemon=True).start()
    np.random.seed()  # forked workers would all draw the same global numbers
    try:
        maker: EnvMaker = sent()
        with closing(InProcess([maker.make()], maker)) as alone:
            answer: Any = alone.observations.space, alone.actions.space
            while request := _exchange(pipe, answer):
                command, value = request
                if command == "reset":
                    answer = alone.reset(np.array([0]), value)
                elif command == "carried":
                    answer = alone.carried(0)
                elif command == "carry":
                    alone.carry(0, value)
                    answer = None
                else:
                    alone.send(value)
                    outcome = alone.recv()
                    scalars = (part.item() for part in outcome[1:5])
                    answer = outcome.obs, *scalars, outcome.scores, outcome.numbers
    except RlrefError as error:
        _exchange(pipe, error)
    except Exception:  # not every exception survives the trip, and none keeps its traceback
        _exchange(pipe, WorkerError(traceback.format_exc()))


def _exchange(pipe: Any, answer: Any) -> Any:
    """The next request; None once there will be no more."""
    with suppress(EOFError, OSError):
        pipe.send(answer)
        return pipe.recv()


class Workers:
    """Each env in a process of its own. They are not daemons, so an env may start processes."""

    def __init__(self, maker: EnvMaker, num_envs: int) -> None:
        self.num_envs, self._started = num_envs, False
        self._processes: list[Any] = []
        self._pipes: list[Any] = []
        self._busy = set(range(num_envs))
        try:
            for _ in range(num_envs):
                ours, theirs = multiprocessing.Pipe()
                self._processes.append(_start(maker, theirs, ours))
                self._pipes.append(ours)
                theirs.close()
            self.process_ids = [process.pid or 0 for process in self._processes]
            (observation_space, action_space), *_ = map(self.answer, range(num_envs))
        except BaseException:
            self.close()
            raise
        atexit.register(self.close)  # or Python would wait for them for ever
        self._started = True
        self.actions = Actions(action_space)
        self.observations = maker.observations(observation_space, self.actions)

    def _ask(self, env: int, command: str, value: Any) -> None:
        self._busy.add(env)
        with suppress(OSError):  # it has died, which `answer` will report
            self._pipes[env].send((command, value))

    def answer(self, env: int) -> Any:
        pipe, process = self._pipes[env], self._processes[env]
        try:
            # The pipe of a dead worker stays open for as long as a process that its env forked.
            while not pipe.poll(1):
                if not process.is_alive():
                    raise EOFError
            answer = pipe.recv()
        except (EOFError, OSError):
            process.join(1)
            raise RlrefError(self._cause_of_death(env, process.exitcode)) from None
        self._busy.remove(env)
        if isinstance(answer, BrokenContract):
            answer.env = env
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _cause_of_death(self, env: int, code: int | None) -> str:
        if code == children.UNGUARDED_EXIT:
            return (
                "Each worker process imports your script, which starts training again. Put that "
                'call under `if __name__ == "__main__":`, or set env.workers=false.'
            )
        when = "" if self._started else " while it made its env"
        return (
            f"A worker process died{when}: env {env} (exit code {code}). It may have crashed or "
            "run out of memory; env.workers=false shows errors in this process."
        )

    def reset(self, envs: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        for row, env in enumerate(envs.tolist()):
            self._ask(env, "reset", seeds[row : row + 1])
        return np.concatenate([self.answer(env) for env in envs.tolist()])

    def send(self, env_action: np.ndarray) -> None:
        for env in range(self.num_envs):
            self._ask(env, "step", env_action[env : env + 1])

    def recv(self) -> Outcome:
        answers = map(self.answer, range(self.num_envs))
        obs, reward, *flags, scores, each = zip(*answers, strict=True)
        numbers = {
            name: np.concatenate([own.get(name, [np.nan]) for own in each])
            for name in set().union(*each)
        }
        by_row = {env: own[0] for env, own in enumerate(scores) if own}
        terminated, truncated, life_lost = np.array(flags)
        return Outcome(
            np.concatenate(obs), np.array(reward), terminated, truncated, life_lost, by_row, numbers
        )

    def carried(self, env: int) -> str | None:
        self._ask(env, "carried", None)
        return self.answer(env)

    def carry(self, env: int, text: str | None) -> None:
        self._ask(env, "carry", text)
        self.answer(env)

    def close(self) -> None:
        atexit.unregister(self.close)
        try:
            for pipe in self._pipes:
                with suppress(OSError):
                    pipe.send(None)
            # One that owes an answer may never give it.
            now = time.monotonic()
            for env, process in enumerate(self._processes):
                patience = 0.5 if env in self._busy else CLOSE_SECONDS
                process.join(max(0, now + patience - time.monotonic()))
        finally:
            while self._processes:
                if (process := self._processes.pop()).is_alive():
                    children.kill_with_descendants(process.pid or 0)
                process.join()
                self._pipes.pop().close()
