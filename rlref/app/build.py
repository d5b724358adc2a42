"""From settings to objects. Nothing large is allocated before the memory plan has been seen."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from rlref.agents.dqn.agent import DQN
from rlref.agents.ppo import PPO
from rlref.agents.runtime import Runtime
from rlref.app.job import Job
from rlref.core import Agent, Storage
from rlref.envs.atari import why_not_native
from rlref.envs.check import MINIMAL, QUICK, Budget, Finding, check_env
from rlref.envs.make import EnvMaker
from rlref.envs.vector import Envs, make_simulator, probe_frames
from rlref.errors import RlrefError
from rlref.maths.seeds import generator
from rlref.networks.build import build_network, load_weights
from rlref.networks.layers import Linear
from rlref.networks.q_network import QNetwork
from rlref.plugins import import_subclass
from rlref.policy.loading import read_policy_file
from rlref.policy.policy import Policy
from rlref.policy.video import recording_simulator
from rlref.runs.limits import MemoryLimits
from rlref.runs.memory_plan import MemoryPlan, Planner
from rlref.runs.update_size import UpdateSize, least_training_bytes
from rlref.settings.schema import ReplaySettings, Settings
from rlref.spaces import space_from_json
from rlref.storage.frames import compress
from rlref.storage.layout import ReplayLayout, plan_replay
from rlref.storage.replay import Replay
from rlref.storage.rollout import RolloutStorage
from rlref.storage.samplers import PrioritizedSampler, Sampler, UniformSampler
from rlref.units import format_bytes

PROBE_STEPS = 300
WIDE_LAYER = 2048


@dataclass
class Blueprint:
    """A run's small parts, and the plan for its large ones."""

    settings: Settings
    envs: Envs
    policy: Policy
    layout: ReplayLayout | None
    probed_frame_bytes: float | None
    planner: Planner
    plan: MemoryPlan


def findings_for(settings: Settings, job: Job, budget: Budget = QUICK) -> list[Finding]:
    env = settings.env
    if env.native is True and (obstacle := why_not_native(env)):
        raise RlrefError(f"env.native=true does not work with {obstacle}. Use env.native=auto.")
    if budget == QUICK and env.game is not None and not (env.wrappers or env.eval_kwargs):
        return []  # the emulator is known to be sound, and slow to seed
    maker = EnvMaker(env, job.env_factory)
    findings = check_env(maker, MINIMAL if budget == QUICK and env.restore == "fresh" else budget)
    if settings.eval.video:
        recording_simulator(maker.for_evaluation(), Path("unused.mp4")).close()
    return findings


def probe_frame_bytes(maker: EnvMaker) -> float:
    """The mean size of a compressed frame under random play."""
    steps = 1 if maker.settings.restore == "fresh" else PROBE_STEPS
    return fmean(len(compress(frame)) for frame in probe_frames(maker, steps))


def draw_up(
    settings: Settings,
    job: Job,
    folder: Path,
    uses_wandb: bool,
    cleanup: ExitStack,
    probed_frame_bytes: float | None = None,
) -> Blueprint:
    maker, limits = EnvMaker(settings.env, job.env_factory), MemoryLimits()
    without_envs = limits.rss_bytes()
    simulator = make_simulator(maker, settings.env.num_envs, int(settings.threads))
    cleanup.callback(simulator.close)
    bytes_per_env = max(0, limits.rss_bytes() - without_envs) // settings.env.num_envs
    envs = Envs(simulator, settings.env, settings.seed)
    observations, actions = envs.observations, envs.actions
    _refuse_huge_layers(settings, envs)
    network = build_network(settings.agent, observations, actions, settings.seed)
    network.to(settings.device)
    policy = Policy(
        network, settings.agent, maker, observations, actions, settings.eval.max_episode_steps
    )

    if probed_frame_bytes is None and getattr(settings.storage, "compress", False):
        probed_frame_bytes = probe_frame_bytes(maker)
    layout, storage_bytes = plan_storage(settings, envs, probed_frame_bytes)
    size = UpdateSize.of(network, observations)
    planner = Planner(settings, size, bytes_per_env, folder, uses_wandb, job.parallel_jobs)
    plan = planner.plan(settings, storage_bytes)
    return Blueprint(settings, envs, policy, layout, probed_frame_bytes, planner, plan)


def plan_storage(
    settings: Settings, envs: Envs, probed_frame_bytes: float | None
) -> tuple[ReplayLayout | None, int]:
    """A replay's layout, and the most bytes that the storage can come to hold."""
    storage = settings.storage
    if isinstance(storage, ReplaySettings):
        layout = plan_replay(storage, envs.observations, envs.num_envs, probed_frame_bytes)
        return layout, layout.most_bytes
    steps = storage.rollout_steps * envs.num_envs
    return None, RolloutStorage.planned_bytes(steps, envs.observations, envs.actions)


def _refuse_huge_layers(settings: Settings, envs: Envs) -> None:
    """The plan needs the network, but just building a huge one can take minutes, or all memory."""
    agent = settings.agent
    if not settings.memory.check or max(agent.hidden, default=0) <= WIDE_LAYER:
        return
    narrow = build_network(replace(agent, hidden=(1,)), envs.observations, envs.actions)
    features = max(layer.in_features for layer in narrow.modules() if isinstance(layer, Linear))
    limit = min(MemoryLimits(settings.memory.limit_bytes).now(), key=lambda x: x.free_bytes)
    name, free = limit.name, limit.free_bytes
    if settings.device.startswith("cuda"):
        name, free = "GPU memory", torch.cuda.mem_get_info(torch.device(settings.device))[0]
    if (needed := least_training_bytes(agent, features)) > free:
        raise RlrefError(
            f"This run does not fit {name}: agent.hidden={list(agent.hidden)} alone needs over "
            f"{format_bytes(needed)} to train, and {format_bytes(max(0, free))} is left. Choose "
            "narrower layers. To start it anyway, add memory.check=false."
        )


def load_initial_weights(policy: Policy, path: str) -> None:
    description, weights = read_policy_file(path)
    try:
        if description["agent"]["kind"] != policy.agent.kind:
            raise ValueError(f"it is a policy of {description['agent']['name']}")
        if (saved := space_from_json(description["action_space"])) != policy.action_space:
            raise ValueError(f"its actions are {saved}, and this env's {policy.action_space}")
        for name in ("activation", "normalize_obs", "head"):
            if description["agent"].get(name) != getattr(policy.agent, name, None):
                raise ValueError(f"it has agent.{name}={description['agent'][name]}")
        load_weights(policy.network, weights)
    except ValueError as error:
        raise RlrefError(
            f"init_from={path} does not fit this run: {error}. Use the same agent, network "
            "settings and spaces as it had."
        ) from None


def make_runtime(settings: Settings, must_compile: bool) -> Runtime:
    device = torch.device(settings.device)
    return Runtime(device, bool(settings.compile), must_compile, settings.precision == "bf16")


def make_agent(blueprint: Blueprint, runtime: Runtime) -> Agent:
    settings, network = blueprint.settings, blueprint.policy.network
    agent_class: Any = DQN if isinstance(network, QNetwork) else PPO
    if settings.agent._target_ is not None:
        agent_class = import_subclass(settings.agent._target_, agent_class, "agent._target_")
    return agent_class(network, settings, runtime, **settings.agent.kwargs)


def make_storage(blueprint: Blueprint) -> Storage:
    settings, envs, layout = blueprint.settings, blueprint.envs, blueprint.layout
    storage, agent = settings.storage, settings.agent
    if not isinstance(storage, ReplaySettings):
        return RolloutStorage(storage.rollout_steps, envs.num_envs, envs.observations, envs.actions)
    assert layout is not None
    sampler: Sampler = UniformSampler()
    if storage.prioritized:
        beta = (storage.beta_start, storage.beta_end)
        sampler = PrioritizedSampler(layout.capacity, storage.alpha, beta, settings.total_steps)
    rng = generator(settings.seed, "replay")
    return Replay(storage, layout, sampler, envs.num_envs, agent.batch_size, agent.gamma, rng)
