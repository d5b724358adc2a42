"""How much memory envs take, in this process and in any that they start."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import islice
from math import prod
from statistics import fmean
from typing import Any, NamedTuple

import psutil

from rlref.envs.children import total_bytes
from rlref.envs.copies import random_play
from rlref.envs.make import EnvMaker
from rlref.envs.outcome import Simulator
from rlref.envs.vector import make_simulator
from rlref.memory.heap import release_free_pages
from rlref.settings.env import EnvSettings
from rlref.spaces import Actions, Observations
from rlref.storage.compressed_frames import compress

FEW_ENVS, FEW_BATCHED_ENVS = 8, 64
CHEAP_BYTES = 200_000_000
LEAST_ENV_BYTES = 4096  # a page, below which nothing can be measured
JOURNAL_STEPS = 4000  # the actions that each env keeps for an exact resume
PROCESS_BYTES = 60_000_000  # a spawned worker's Python, NumPy and Gymnasium
PROBE_STEPS, PROBE_BYTES = 300, 300_000_000


class EnvSize(NamedTuple):
    observations: Observations
    actions: Actions
    own_bytes: int  # per env
    worker_bytes: int  # per env
    workers: list[psutil.Process]
    open_envs: int  # how many the memory holds now

    @property
    def nbytes(self) -> int:
        return self.own_bytes + self.worker_bytes

    def is_cheap(self, count: int) -> bool:
        """Whether that many may be built without a plan."""
        return count * self.nbytes < CHEAP_BYTES

    def foretold(self, more_bytes: int = 0, in_a_worker: bool = False) -> "EnvSize":
        """What these envs, which are now closed, say of others."""
        journal = JOURNAL_STEPS * self.actions.size * self.actions.compact_dtype.itemsize
        own = max(self.own_bytes + more_bytes, LEAST_ENV_BYTES) + journal
        worker = self.worker_bytes + PROCESS_BYTES * in_a_worker
        return EnvSize(self.observations, self.actions, own, worker, [], 0)


def measure_envs(make: Callable[[], Any]) -> tuple[Any, EnvSize]:
    release_free_pages()  # or the envs would move into them unseen
    process = psutil.Process()
    resident, children = process.memory_info().rss, process.children(recursive=True)
    envs = make()
    own = max(0, process.memory_info().rss - resident) // envs.num_envs
    workers = [child for child in process.children(recursive=True) if child not in children]
    in_workers = total_bytes(workers, unique=True) // envs.num_envs
    return envs, EnvSize(envs.observations, envs.actions, own, in_workers, workers, envs.num_envs)


def measure_again(maker: EnvMaker, first: EnvSize) -> EnvSize:
    """The first env also paid for what all of them will share, such as its libraries."""
    if maker.settings.batched is True:  # its envs cannot be told apart
        count = FEW_BATCHED_ENVS
    else:
        count = FEW_ENVS if first.is_cheap(FEW_ENVS) else 1
    count = min(count, maker.settings.num_envs)
    simulator, size = measure_envs(partial(make_simulator, maker, count))
    simulator.close()
    # Whatever else the process does meanwhile can only add to a measurement.
    return min(size.foretold(), first, key=lambda each: each.nbytes)


def probe_frame_bytes(simulator: Simulator, settings: EnvSettings) -> float:
    """The mean size of a compressed frame under random play, which is the same for every seed."""
    observations = simulator.observations
    steps = min(PROBE_STEPS, PROBE_BYTES // prod(observations.shape))
    play = islice(random_play(simulator), 1 if settings.restore == "fresh" else steps)
    return fmean(len(compress(observations.newest_frame(outcome.obs)[0])) for _, outcome in play)


def probe_a_new_env(maker: EnvMaker) -> float:
    with closing(make_simulator(maker.but(workers=False), 1)) as simulator:
        return probe_frame_bytes(simulator, maker.settings)
