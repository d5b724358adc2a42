"""Ways to step N envs together. None resets by itself: `vector.py` does that, in one place."""

import os
import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing import active_children
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AsyncVectorEnv, AutoresetMode

from rlref.envs.make import EnvMaker
from rlref.envs.wrappers import Env, Info, Step, Wrapper
from rlref.errors import RlrefError
from rlref.spaces import Actions, Observations

UNSEEDED = -1


class Outcome(NamedTuple):
    obs: np.ndarray  # packed, and not written to again
    reward: np.ndarray  # raw
    terminated: np.ndarray
    truncated: np.ndarray
    life_lost: np.ndarray


class Simulator(Protocol):
    num_envs: int
    observations: Observations
    actions: Actions

    def reset(self, envs: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """Restarts the envs with these indices, and returns their observations."""

    def send(self, env_action: np.ndarray) -> None: ...

    def recv(self) -> Outcome: ...

    def close(self) -> None: ...


def _seed_or_none(seed: int) -> int | None:
    return None if seed == UNSEEDED else int(seed)


class InProcess:
    def __init__(self, envs: list[Env], frames: int) -> None:
        self.envs, self.num_envs = envs, len(envs)
        self.observations = Observations(envs[0].observation_space, frames)
        self.actions = Actions(envs[0].action_space)
        self._sent: Any = ()

    def reset(self, envs: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        pairs = zip(envs, seeds, strict=True)
        return self.observations.pack_each(
            [self.envs[env].reset(seed=_seed_or_none(seed))[0] for env, seed in pairs]
        )

    def send(self, env_action: np.ndarray) -> None:
        self._sent = self.actions.split(env_action)

    def recv(self) -> Outcome:
        steps = [env.step(action) for env, action in zip(self.envs, self._sent, strict=True)]
        obs, reward, terminated, truncated, infos = zip(*steps, strict=True)
        life_lost = ["life_lost" in info and info["life_lost"] for info in infos]
        flags = np.array([terminated, truncated, life_lost], bool)
        return Outcome(self.observations.pack_each(obs), np.array(reward, np.float64), *flags)

    def close(self) -> None:
        for env in self.envs:
            env.close()


class WorkerError(Exception):
    """An exception in an env in a worker process. Its text is the traceback from there."""


@contextmanager
def _keeping_traceback() -> Iterator[None]:
    # Gymnasium sends the exception alone, and not every exception survives the trip.
    try:
        yield
    except Exception:
        raise WorkerError(traceback.format_exc()) from None


class _InWorker(Wrapper):
    """Steps as `InProcess` does, so the results are the same and the env's infos never travel."""

    def __init__(self, maker: EnvMaker, trainer_pid: int) -> None:
        if os.getpid() != trainer_pid:
            # A terminal or Slurm signals the whole group; the trainer needs its envs to save.
            for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"):
                if hasattr(signal, name):
                    signal.signal(getattr(signal, name), signal.SIG_IGN)
            np.random.seed()  # forked workers would all draw the same global numbers
        super().__init__(maker.make())
        self._alone = InProcess([self.env], maker.frames)
        packed = self._alone.observations
        self.unpacked_space = packed.space
        self.observation_space = Box(0, 255, packed.shape, packed.dtype.type)  # only a container

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        with _keeping_traceback():
            return self._alone.observations.pack_each([self.env.reset(seed=seed)[0]])[0], {}

    def step(self, action: Any) -> Step:
        with _keeping_traceback():
            self._alone.send(np.asarray(action)[None])
            obs, reward, terminated, truncated, lost = (part[0] for part in self._alone.recv())
        return obs, reward, terminated, truncated, {"life_lost": bool(lost)}


class Workers:
    """Each env in a process of its own."""

    def __init__(self, maker: EnvMaker, num_envs: int) -> None:
        self.num_envs, others = num_envs, set(active_children())
        try:
            self._envs = AsyncVectorEnv(
                [partial(_InWorker, maker, os.getpid())] * num_envs,
                shared_memory=False,
                autoreset_mode=AutoresetMode.DISABLED,
            )
        except BaseException as error:
            for process in set(active_children()) - others:
                process.kill()
                process.join()
            if not isinstance(error, EOFError | ConnectionError):
                raise
            raise RlrefError(
                "A worker process died while it made its env. Can several copies of the env "
                "exist at once? env.workers=false shows errors in this process."
            ) from error
        self.observations = Observations(self._envs.get_attr("unpacked_space")[0], maker.frames)
        self.actions = Actions(self._envs.single_action_space)
        self.process_ids = [process.pid or 0 for process in self._envs.processes]

    @contextmanager
    def _watching_for_death(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError):
            for process in self._envs.processes:
                process.join(0.1)
            codes = [process.exitcode for process in self._envs.processes]
            dead = [f"env {env} (exit code {code})" for env, code in enumerate(codes) if code]
            raise RlrefError(
                f"A worker process died: {', '.join(dead) or 'it closed its pipe'}. It may have "
                "crashed or run out of memory; env.workers=false shows errors in this process."
            ) from None

    def reset(self, envs: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        by_env = dict(zip(envs.tolist(), map(_seed_or_none, seeds), strict=True))
        mask = np.isin(np.arange(self.num_envs), envs)
        with self._watching_for_death():
            obs, _ = self._envs.reset(
                seed=[by_env.get(env) for env in range(self.num_envs)],
                options=None if mask.all() else {"reset_mask": mask},
            )
        return np.asarray(obs)[envs]

    def send(self, env_action: np.ndarray) -> None:
        with self._watching_for_death():
            self._envs.step_async(env_action)

    def recv(self) -> Outcome:
        with self._watching_for_death():
            obs, reward, terminated, truncated, info = self._envs.step_wait()
        return Outcome(obs, reward, terminated, truncated, info["life_lost"])

    def close(self) -> None:
        if all(process.is_alive() for process in self._envs.processes):
            with suppress(Exception):
                self._envs.close(timeout=5)
        for process in self._envs.processes:
            process.kill()
            process.join()
        self._envs.closed = True
