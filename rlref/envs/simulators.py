"""Ways to step N envs together. None resets by itself: `vector.py` does that, in one place."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode

from rlref.envs.make import EnvMaker
from rlref.envs.wrappers import Env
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
        self._sent = env_action if self.actions.shape else env_action.tolist()

    def recv(self) -> Outcome:
        steps = [env.step(action) for env, action in zip(self.envs, self._sent, strict=True)]
        obs, reward, terminated, truncated, infos = zip(*steps, strict=True)
        life_lost = ["life_lost" in info and info["life_lost"] for info in infos]
        flags = np.array([terminated, truncated, life_lost], bool)
        return Outcome(self.observations.pack_each(obs), np.array(reward, np.float64), *flags)

    def close(self) -> None:
        for env in self.envs:
            env.close()


def _make_in_worker(maker: EnvMaker, trainer_pid: int) -> Env:
    if os.getpid() != trainer_pid:
        # A terminal or Slurm signals the whole group; the trainer needs its envs until it has saved.
        for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), signal.SIG_IGN)
    return maker.make()


class Workers:
    """Each env in a process of its own."""

    def __init__(self, maker: EnvMaker, num_envs: int) -> None:
        self.num_envs = num_envs
        self._envs = AsyncVectorEnv(
            [partial(_make_in_worker, maker, os.getpid())] * num_envs,
            shared_memory=False,
            autoreset_mode=AutoresetMode.DISABLED,
        )
        self.observations = Observations(self._envs.single_observation_space, maker.frames)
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
        return self.observations.pack(obs)[envs]

    def send(self, env_action: np.ndarray) -> None:
        with self._watching_for_death():
            self._envs.step_async(env_action)

    def recv(self) -> Outcome:
        with self._watching_for_death():
            obs, reward, terminated, truncated, info = self._envs.step_wait()
        life_lost = info.get("life_lost", np.zeros(self.num_envs, bool))
        return Outcome(self.observations.pack(obs), reward, terminated, truncated, life_lost)

    def close(self) -> None:
        if all(process.is_alive() for process in self._envs.processes):
            with suppress(Exception):
                self._envs.close(timeout=5)
        for process in self._envs.processes:
            process.kill()
            process.join()
        self._envs.closed = True
