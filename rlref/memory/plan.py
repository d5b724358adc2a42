"""What a run will need, worked out before step 1. docs/memory.md has the method and accuracy."""

import gc
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import torch

from rlref.core import StoragePlan
from rlref.demos.store import planned_bytes
from rlref.envs.make import EnvMaker
from rlref.errors import RlrefError
from rlref.memory.env_size import EnvSize, probe_a_new_env
from rlref.memory.limits import ADDRESS_SPACE, MemoryLimits
from rlref.memory.update_size import BEYOND_COUNTING, UpdateSize, measure_network
from rlref.networks.network import Network
from rlref.plugins import import_object
from rlref.settings.agent import AgentSettings
from rlref.settings.schema import Settings
from rlref.units import format_bytes

MB = 1_000_000
# Measured on Linux: what libraries load and keep once they are first used.
LATE_LIBRARY_BYTES = 46 * MB  # torch's kernels, and matplotlib for the curve
CONVOLUTION_BYTES = 12 * MB
WANDB_BYTES = 25 * MB
COMPILER_BYTES = 190 * MB
WANDB_PROCESS_BYTES = 45 * MB
COMPILER_PROCESS_BYTES = 500 * MB
SAVE_BUFFER_BYTES = 4 * MB
WORKER_GROWTH_BYTES = 4 * MB  # the trainer's pages that a forked worker comes to copy
# Address space that is reserved and never filled: libraries, and each thread's stack and heap.
LATE_ADDRESS_BYTES = 60 * MB
THREAD_ADDRESS_BYTES = 76 * MB
GRAPH_WORKSPACE_BYTES = 500 * MB  # an allowance for cuBLAS and cuDNN inside captured graphs

MAX_EVALUATION_ENVS = 10


def evaluation_envs(settings: Settings) -> int:
    """A user's env may be costly to hold, so it gets no more copies than it has in training."""
    if settings.env.batched is True:  # perhaps only the whole of it can be made
        return settings.env.num_envs * (settings.eval.episodes > 0)
    copies = MAX_EVALUATION_ENVS if settings.env.game else settings.env.num_envs
    return min(copies, MAX_EVALUATION_ENVS, settings.eval.episodes)


def _free_on_card(device: torch.device, parallel_jobs: int) -> int:
    """The driver counts torch's cache as used, and an earlier job leaves much in it."""
    gc.collect()  # that job's tensors may be left in reference cycles
    free, total = torch.cuda.mem_get_info(device)
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return min(free + cached, total // parallel_jobs)


class Budget(NamedTuple):
    """One limit, and what the run needs of it."""

    name: str
    allowed_bytes: int
    needed_bytes: int

    @property
    def load(self) -> float:
        return self.needed_bytes / max(self.allowed_bytes, 1)


@dataclass(frozen=True)
class MemoryPlan:
    parts: dict[str, int]  # of this process and its env workers
    other_processes_bytes: int
    budgets: list[Budget]
    storage: StoragePlan

    @property
    def peak_bytes(self) -> int:
        return sum(self.parts.values())

    @property
    def tightest(self) -> Budget:
        return max(self.budgets, key=lambda budget: budget.load)

    @property
    def fits(self) -> bool:
        return self.tightest.load <= 1

    def lines(self) -> list[str]:
        peak = "peak, with the workers" if "env workers" in self.parts else "peak of this process"
        rows = {**self.parts, peak: self.peak_bytes}
        if self.other_processes_bytes:
            rows["other processes (wandb, compiler)"] = self.other_processes_bytes
        lines = [f"  {name:<36}{format_bytes(size):>10}" for name, size in rows.items()]
        for name, allowed, needed in self.budgets:
            verdict = "fits" if needed <= allowed else "DOES NOT FIT"
            lines.append(
                f"  {name}: needs {format_bytes(needed)} of {format_bytes(allowed)}, {verdict}"
            )
        return ["Memory plan", *lines]


class Planner:
    """Looks at the machine, and can then plan for any sizes, which is how remedies are found.

    Until `add_network`, its plans are a floor, with no network and a card of any size.
    """

    envs: EnvSize

    def __init__(
        self,
        run: Settings,
        maker: EnvMaker,
        frame_bytes: float | None,
        folder: Path,
        uses_wandb: bool,
        parallel_jobs: int,
    ) -> None:
        self._run, self._maker, self._uses_wandb, self._jobs = run, maker, uses_wandb, parallel_jobs
        self._frame_bytes = frame_bytes
        self._sizes: dict[str, UpdateSize] = {}
        self._built_weight_bytes, self._gpu_bytes = 0, BEYOND_COUNTING
        folder = folder.resolve()
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        to_be_replaced = sum(file.stat().st_size for file in folder.glob("checkpoints/*.npz"))
        self._disk_bytes = shutil.disk_usage(existing).free + to_be_replaced

    def look(self, envs: EnvSize) -> None:
        limits = MemoryLimits(self._run.memory.limit_bytes)
        self.envs, self._in_workers = envs, envs.open_envs * envs.worker_bytes
        self._resident_bytes, self._limits = limits.rss_bytes(), limits.now(self._in_workers)

    def add_network(self, envs: EnvSize) -> Network | None:
        """Returns the network, unless it is too large to build without a plan."""
        run = self._run
        network, size = measure_network(run.agent, envs.observations, envs.actions, run.seed)
        self._sizes[repr(replace(run.agent, batch_size=1))] = size
        self._built_weight_bytes = 0 if network is None else size.weight_bytes
        if run.device.startswith("cuda"):
            self._gpu_bytes = _free_on_card(torch.device(run.device), self._jobs)
        self.look(envs)
        return network

    def size_of(self, agent: AgentSettings) -> UpdateSize:
        key = repr(replace(agent, batch_size=1))
        if self._sizes and key not in self._sizes:
            self._sizes[key] = measure_network(agent, self.envs.observations, self.envs.actions)[1]
        return self._sizes.get(key, UpdateSize())

    def place_storage(self) -> tuple[Settings, MemoryPlan]:
        """`auto` takes the card only if all fits, so it never refuses what fits on the host."""
        run = self._run
        host, device = (
            replace(run, storage=replace(run.storage, on_device=x)) for x in (False, True)
        )
        if run.storage.on_device == "auto" and run.device.startswith("cuda"):
            with suppress(RlrefError):  # a bound on its bytes may be too low for plain frames
                if (plan := self.plan(device)).fits and plan.storage.holds_all:
                    return device, plan
        placed = device if run.storage.on_device is True else host
        return placed, self.plan(placed)

    def _plan_storage(self, run: Settings) -> StoragePlan:
        if getattr(run.storage, "compress", False) and self._frame_bytes is None:  # as a remedy
            self._frame_bytes = probe_a_new_env(self._maker)
        storage = import_object(run.storage.storage_class, "storage_class")
        return storage.plan(run, self.envs.observations, self.envs.actions, self._frame_bytes)

    def plan(self, settings: Settings) -> MemoryPlan:
        agent, num_envs = settings.agent, settings.env.num_envs
        on_gpu = settings.device.startswith("cuda")  # MPS shares the RAM
        envs, storage, size = self.envs, self._plan_storage(settings), self.size_of(agent)
        learning, state = size.learning_bytes(agent), size.state_bytes(agent)
        batch = max(agent.batch_size, num_envs) * size.sample_bytes(agent, envs.observations)
        demos, reading_demos = planned_bytes(settings.demos, envs.observations, envs.actions)
        if demos:  # half a batch of examples; and imitation's two moments and best weights
            batch += batch // 2
            learning += 4 * size.weight_bytes
        program = self._resident_bytes - self._built_weight_bytes
        program += (num_envs - envs.open_envs) * envs.own_bytes
        program += evaluation_envs(settings) * (envs.own_bytes + envs.worker_bytes)
        program += LATE_LIBRARY_BYTES + CONVOLUTION_BYTES * size.convolves
        program += WANDB_BYTES * self._uses_wandb + COMPILER_BYTES * bool(settings.compile)
        workers = num_envs * (envs.worker_bytes + WORKER_GROWTH_BYTES * settings.env.workers)
        parts = {
            "Python, libraries and envs": program,
            **({"env workers": workers} if workers else {}),
            "storage": storage.nbytes - on_gpu * storage.device_bytes,
            **({"demonstrations": demos + reading_demos} if demos else {}),
            "networks and optimiser": size.weight_bytes if on_gpu else learning,
            "batches": storage.host_batch_bytes + (0 if on_gpu else batch),
            # On the CPU, the policy file is put together in the room that the gradients had.
            "extra while saving": SAVE_BUFFER_BYTES + on_gpu * (state + 2 * size.weight_bytes),
        }
        others = WANDB_PROCESS_BYTES * self._uses_wandb
        others += COMPILER_PROCESS_BYTES * bool(settings.compile)
        budgets = self._memory_budgets(settings, sum(parts.values()), workers, others)

        if on_gpu:
            needed = learning + batch + storage.uploaded_bytes + storage.device_bytes
            # Steps are captured wherever the storage is, and a graph's pool has its temporaries.
            needed += learning - state + batch + GRAPH_WORKSPACE_BYTES
            budgets.append(Budget("GPU memory", self._gpu_bytes, needed))
        copies = settings.checkpoint.keep + 1  # a new checkpoint is whole before the oldest goes
        needed = copies * (storage.saved_bytes + demos + state) + (copies + 3) * size.weight_bytes
        budgets.append(Budget(f"the disk, for {copies} checkpoints", self._disk_bytes, needed))
        return MemoryPlan(parts, others, budgets, storage)

    def _memory_budgets(self, run: Settings, peak: int, workers: int, others: int) -> list[Budget]:
        budgets = []
        for limit in self._limits:
            name, needed = limit.name, peak + others * limit.shared
            allowed = self._resident_bytes + self._in_workers + limit.free_bytes
            if limit.name == ADDRESS_SPACE:  # each worker has one of its own
                threads = int(run.threads) + 3 * self._uses_wandb
                threads += evaluation_envs(run) if run.env.game else 0
                needed += limit.total_bytes - allowed + self._in_workers
                needed += LATE_ADDRESS_BYTES + threads * THREAD_ADDRESS_BYTES - workers
                allowed = limit.total_bytes
            if limit.shared and self._jobs > 1:
                allowed = min(allowed, limit.total_bytes // self._jobs)
                name += f", shared by {self._jobs} jobs"
            # The monitor stops a run that comes this close, so such a run does not fit.
            budgets.append(Budget(name, allowed, needed + limit.reserve_bytes))
        return budgets
