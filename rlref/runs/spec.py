"""A run's small parts, and the plan for its large ones, which are not yet allocated."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn

from rlref.envs.groups import EnvGroups, make_envs
from rlref.envs.make import EnvMaker
from rlref.envs.vector import Envs
from rlref.memory.env_size import EnvSize, measure_again, measure_envs
from rlref.memory.limits import MemoryLimits
from rlref.memory.plan import MemoryPlan, Planner
from rlref.memory.watch import MemoryWatch
from rlref.networks.network import build_network
from rlref.policy.policy import Policy
from rlref.runs.findings import Description, describe_env
from rlref.runs.job import Job
from rlref.runs.remedies import refusal
from rlref.settings.schema import Settings

log = logging.getLogger(__name__)


@dataclass
class RunSpec:
    settings: Settings  # with `storage.on_device` decided
    envs: Envs | EnvGroups
    policy: Policy
    probed_frame_bytes: float | None
    planner: Planner
    plan: MemoryPlan

    def watch(self) -> MemoryWatch | None:
        if not self.settings.memory.watch:
            return None
        limits, plan = MemoryLimits(self.settings.memory.limit_bytes), self.plan
        planned_bytes = plan.peak_bytes - plan.parts["storage"]
        return MemoryWatch(limits, planned_bytes, self.planner.envs.workers)


def specify(
    settings: Settings,
    job: Job,
    folder: Path,
    uses_wandb: bool,
    cleanup: ExitStack,
    description: Description | None = None,
) -> RunSpec:
    """Refuses envs or a network that are too large to build; `require_fit` refuses the rest."""
    description = description or describe_env(settings, job)
    maker, check = EnvMaker(settings.env, job.env_factory), settings.memory.check
    planner = Planner(
        settings, maker, description.frame_bytes, folder, uses_wandb, job.parallel_jobs
    )

    def too_large(envs: EnvSize) -> bool:
        planner.look(envs)
        return not envs.is_cheap(settings.env.num_envs) and not planner.place_storage()[1].fits

    if check and too_large(description.size) and too_large(measure_again(maker, description.size)):
        planner.add_network(planner.envs)
        _refuse(planner)
    envs, size = measure_envs(partial(make_envs, maker, settings, cleanup))
    # The network comes after the workers, which could not use torch if forked later.
    network = planner.add_network(size)
    settings, plan = planner.place_storage()
    if network is None:
        if check and not plan.fits:
            _refuse(planner)
        network = build_network(settings.agent, envs.observations, envs.actions, settings.seed)
    network.to(settings.device)
    cap = settings.eval.max_episode_steps
    policy = Policy(network, settings.agent, maker, envs.observations, envs.actions, cap)
    return RunSpec(settings, envs, policy, description.frame_bytes, planner, plan)


def _refuse(planner: Planner) -> NoReturn:
    settings, plan = planner.place_storage()
    log.info("\n".join(plan.lines()))
    raise refusal(planner, settings)
