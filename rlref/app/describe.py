"""Putting a run into words: the start-up summary, and the refusal of one that cannot fit."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from rlref.app.build import Blueprint, probe_frame_bytes
from rlref.envs.atari import NativeAtari
from rlref.errors import RlrefError
from rlref.settings.schema import DQNSettings, PPOSettings, ReplaySettings
from rlref.storage.layout import plan_replay
from rlref.units import format_bytes


def count_parameters(blueprint: Blueprint) -> int:
    return sum(p.numel() for p in blueprint.policy.network.parameters() if p.requires_grad)


def summary_lines(blueprint: Blueprint, folder: Path | None, wandb_mode: str) -> list[str]:
    settings, envs = blueprint.settings, blueprint.envs
    agent, storage = settings.agent, settings.storage
    switches = []
    if isinstance(storage, ReplaySettings):
        assert isinstance(agent, DQNSettings)
        switches = [name for name in ("double", "dueling", "noisy") if getattr(agent, name)]
        switches += [agent.head] * (agent.head != "scalar") + ["prioritized"] * storage.prioritized
        switches += [f"{storage.n_step}-step"] * (storage.n_step > 1)
        learning = (
            f"replay of {storage.capacity:,} steps{', compressed' * storage.compress}; a batch of "
            f"{agent.batch_size} every {storage.steps_per_update:g} steps (replay ratio "
            f"{agent.batch_size / storage.steps_per_update:g}) after {storage.warmup_steps:,}"
        )
    else:
        assert isinstance(agent, PPOSettings)
        learning = (
            f"rollout of {storage.rollout_steps} x {envs.num_envs} steps; minibatches of "
            f"{agent.batch_size}, {agent.epochs} epochs (replay ratio {agent.epochs})"
        )
    stepping = ", in worker processes" * settings.env.workers
    stepping += ", on the native vector env" * isinstance(envs.simulator, NativeAtari)
    try_paper = settings.device != "cpu" and settings.env.game and settings.recipe == "fast"
    rows = {
        "agent": agent.name + (f" ({', '.join(switches)})" if switches else ""),
        "recipe": settings.recipe
        + ("; on a GPU, try the published recipe=paper" if try_paper else ""),
        "env": f"{settings.env.game or settings.env.id} x {envs.num_envs}{stepping}; seed {settings.seed}",
        "network": f"{count_parameters(blueprint):,} parameters",
        "learning": learning,
        "budget": f"{settings.total_steps:,} steps",
        "device": f"{settings.device}, threads {settings.threads}, "
        + ("compiled" if settings.compile else "eager"),
        "wandb": wandb_mode,
        "folder": folder and str(folder),
    }
    lines = [f"{name:<10}{text}" for name, text in rows.items() if text]
    return lines + blueprint.plan.lines()


def require_fit(blueprint: Blueprint) -> None:
    settings, plan = blueprint.settings, blueprint.plan
    failing = [budget for budget in plan.budgets if not budget.fits]
    if not failing or not settings.memory.check:
        return
    storage_bytes = plan.parts["storage"]
    # The most that the storage could have, with a little to spare.
    room = 0.9 * min(
        storage_bytes - (needed - allowed) / copies if copies else 0
        for _, allowed, needed, copies in failing
    )
    remedies = _storage_remedies(blueprint, room) if room > 0 else []
    if not remedies:
        remedies = ["a smaller agent.batch_size or agent.hidden", "fewer env.num_envs"]
        remedies += ["compile=false"] * bool(settings.compile) + ["a higher limit"]
    name, allowed, needed, _ = max(failing, key=lambda b: b.needed_bytes / max(b.allowed_bytes, 1))
    raise RlrefError(
        f"This run does not fit: it needs {format_bytes(needed)} (the storage is "
        f"{format_bytes(storage_bytes)}), and {name} allows {format_bytes(allowed)}. "
        f"What would fit: {'; or '.join(remedies)}. To start it anyway, add memory.check=false."
    )


def _storage_remedies(blueprint: Blueprint, room: float) -> list[str]:
    storage, share = blueprint.settings.storage, room / blueprint.plan.parts["storage"]
    if not isinstance(storage, ReplaySettings):
        steps = int(storage.rollout_steps * share)
        return [f"storage.rollout_steps={steps}"] if steps else []
    envs, remedies = blueprint.envs, []

    def fits(**changes: Any) -> bool:
        trial = replace(storage, max_bytes="auto", **changes)
        layout = plan_replay(trial, envs.observations, envs.num_envs, frame_bytes)
        return layout.most_bytes <= room

    frame_bytes = blueprint.probed_frame_bytes or probe_frame_bytes(blueprint.policy.maker)
    if storage.max_bytes == "auto":
        capacity = _round_down(int(storage.capacity * share))
        while capacity and not fits(capacity=capacity):
            capacity = _round_down(capacity * 9 // 10)
        remedies += [f"storage.capacity={capacity}"] * (capacity >= storage.n_step * envs.num_envs)
        remedies += ["storage.compress=true"] * (not storage.compress and fits(compress=True))
    if room > 10_000_000:
        remedies.append(
            f"storage.max_bytes={_round_down(int(room))}, which drops the oldest steps early"
        )
    return remedies


def _round_down(number: int) -> int:
    unit = 10 ** max(0, len(str(number)) - 2)
    return number // unit * unit
