"""What a run will need, worked out before step 1. docs/memory.md has the method and its accuracy."""

import shutil
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from rlref.networks.build import Network
from rlref.networks.q_network import QNetwork
from rlref.runs.limits import MemoryLimits
from rlref.settings.schema import DQNSettings, Settings
from rlref.spaces import Observations
from rlref.units import format_bytes

MB = 1_000_000
# Measured on Linux: what libraries load and keep once they are first used.
LATE_LIBRARY_BYTES = 62 * MB  # torch's kernels, and matplotlib for the curve
CONVOLUTION_BYTES = 15 * MB
WANDB_BYTES = 45 * MB
COMPILER_BYTES = 190 * MB
WANDB_PROCESS_BYTES = 60 * MB
COMPILER_PROCESS_BYTES = 500 * MB
SAVE_BUFFER_BYTES = 8 * MB


class Budget(NamedTuple):
    """One limit, and what the run needs of it."""

    name: str
    allowed_bytes: int
    needed_bytes: int
    storage_copies: int  # how many times the storage counts in that need

    @property
    def fits(self) -> bool:
        return self.needed_bytes <= self.allowed_bytes


@dataclass(frozen=True)
class MemoryPlan:
    parts: dict[str, int]  # of this process
    other_processes_bytes: int
    budgets: list[Budget]

    @property
    def peak_bytes(self) -> int:
        return sum(self.parts.values())

    def lines(self) -> list[str]:
        rows = {**self.parts, "peak of this process": self.peak_bytes}
        if self.other_processes_bytes:
            rows["other processes (wandb, compiler)"] = self.other_processes_bytes
        lines = [f"  {name:<36}{format_bytes(size):>10}" for name, size in rows.items()]
        for name, allowed, needed, _ in self.budgets:
            verdict = "fits" if needed <= allowed else "DOES NOT FIT"
            lines.append(
                f"  {name}: needs {format_bytes(needed)} of {format_bytes(allowed)}, {verdict}"
            )
        return ["Memory plan", *lines]


def least_network_bytes(settings: Settings) -> int:
    """A floor that needs no network, so that an absurd one is refused and never built."""
    return 4 * 4 * sum(a * b for a, b in pairwise((1, *settings.agent.hidden)))


def _activations_per_sample(network: Network, observations: Observations) -> int:
    sizes: list[int] = []

    def note(module: nn.Module, inputs: Any, output: Any) -> None:
        sizes.append(output.numel() if isinstance(output, torch.Tensor) else 0)

    layers = [m for m in network.modules() if not any(m.children()) and m is not network.inputs]
    hooks = [layer.register_forward_hook(note) for layer in layers]
    with torch.no_grad():
        network(torch.zeros(1, *observations.shape, device=network.reward_scale.device))
    for hook in hooks:
        hook.remove()
    return sum(sizes)


def _batch_bytes(
    settings: Settings, network: Network, observations: Observations
) -> tuple[int, int]:
    """For one update: the raw batch on the host, and the tensors on the device."""
    agent = settings.agent
    raw_bytes = observations.stack * observations.frame_bytes
    input_floats = int(torch.Size(network.inputs.shape).numel())
    floats = 1.5 * _activations_per_sample(network, observations)
    if isinstance(agent, DQNSettings):
        floats += 3 * input_floats + (0 if agent.head == "scalar" else 8 * agent.atoms**2)
        return agent.batch_size * 5 * raw_bytes, int(agent.batch_size * 4 * floats)
    return agent.batch_size * raw_bytes, int(agent.batch_size * 4 * (floats + 2.5 * input_floats))


def plan_memory(
    settings: Settings,
    network: Network,
    observations: Observations,
    storage_bytes: int,
    folder: Path,
    uses_wandb: bool,
    parallel_jobs: int = 1,
) -> MemoryPlan:
    """Call it with the envs and the network built, and nothing else."""
    limits = MemoryLimits(settings.memory.limit_bytes)
    resident = limits.rss_bytes()
    weights = sum(weight.nbytes for weight in network.parameters())
    kept_copies = (0 if settings.agent.optimizer == "sgd" else 2) + isinstance(network, QNetwork)
    passing_copies = 4 + 3 * (isinstance(network, QNetwork) and network.noise_size > 0)
    learning = (kept_copies + passing_copies) * weights
    host_batch, device_batch = _batch_bytes(settings, network, observations)
    on_gpu = settings.device.startswith("cuda")
    convolves = any(isinstance(module, nn.Conv2d) for module in network.modules())
    libraries = LATE_LIBRARY_BYTES + CONVOLUTION_BYTES * convolves + WANDB_BYTES * uses_wandb
    parts = {
        "Python, libraries and envs": resident
        + libraries
        + COMPILER_BYTES * bool(settings.compile),
        "storage": storage_bytes,
        "networks and optimiser": 0 if on_gpu else learning,
        "batches": host_batch + (0 if on_gpu else device_batch),
        "extra while saving": SAVE_BUFFER_BYTES
        + (kept_copies + 1) * weights * on_gpu
        + 2 * weights,
    }
    peak = sum(parts.values())
    others = WANDB_PROCESS_BYTES * uses_wandb + COMPILER_PROCESS_BYTES * bool(settings.compile)

    budgets = []
    for limit in limits.now():
        allowed = resident + limit.free_bytes
        if limit.shared and parallel_jobs > 1:
            allowed = min(allowed, limit.total_bytes // parallel_jobs)
            limit = limit._replace(name=f"{limit.name}, shared by {parallel_jobs} jobs")
        name = (
            f"{limit.name} of {format_bytes(limit.total_bytes)}"
            if "ulimit" in limit.name
            else limit.name
        )
        budgets.append(Budget(name, allowed, peak + others * limit.shared, 1))
    if on_gpu:
        free, total = torch.cuda.mem_get_info(torch.device(settings.device))
        rollout = 0 if isinstance(network, QNetwork) else storage_bytes // 2
        needed = weights + learning + device_batch + rollout
        budgets.append(Budget("GPU memory", min(free, total // parallel_jobs), needed, 0))
    # A new checkpoint is whole before the oldest goes.
    copies = settings.checkpoint.keep + 1
    existing = next(path for path in (folder.resolve(), *folder.resolve().parents) if path.exists())
    disk = shutil.disk_usage(existing).free + sum(
        f.stat().st_size for f in folder.glob("checkpoints/*.npz")
    )
    needed = copies * (storage_bytes + (kept_copies + 2) * weights)
    budgets.append(Budget(f"disk for {copies} checkpoints", disk, needed, copies))
    return MemoryPlan(parts, others, budgets)
