"""From a spec to the objects that train."""

import logging
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from rlref.agents.agent import Agent
from rlref.agents.checked_hooks import CheckedAct, CheckedObserve
from rlref.agents.rollout_agent import RolloutAgent
from rlref.core import Logger, Storage
from rlref.demos.guidance import Guide, WithDemonstrations, replayed_rows
from rlref.demos.store import Demonstrations
from rlref.envs.groups import EnvGroups
from rlref.errors import RlrefError, refuse_if
from rlref.learning.graph import Runtime
from rlref.networks.network import Network
from rlref.networks.weights import load_weights, weights_of
from rlref.plugins import import_object, import_subclass
from rlref.policy.loading import read_policy_file
from rlref.policy.policy import Policy
from rlref.runs.checkpoints import require_savable
from rlref.runs.spec import RunSpec
from rlref.settings.given import as_given
from rlref.settings.schema import Settings
from rlref.spaces import Observations, space_from_json
from rlref.trainer import Trainer

log = logging.getLogger(__name__)


def load_initial_weights(policy: Policy, path: str, partial: bool = False) -> None:
    """`partial`: the policy may have had other actions."""
    description, weights = read_policy_file(path)
    try:
        if description["agent"]["kind"] != policy.agent.kind:
            raise ValueError(f"it is a policy of {description['agent']['name']}")
        seen = Observations(space_from_json(description["observation_space"]))
        parts, own = ([leaf.name for leaf in x.leaves] for x in (seen, policy.observations))
        if parts != own:  # the columns follow the keys' order
            raise ValueError(f"it sees {', '.join(parts)}, and this run {', '.join(own)}")
        left: list[str] = []
        if not policy.actions.fits(saved := space_from_json(description["action_space"])):
            refuse_if(
                not partial,
                f"init_from={path} does not fit this run: its actions are {saved}, and this env's "
                f"{policy.action_space}. To load the other layers, add init_partial=true.",
            )
            weights, left = _with_own_action_layers(policy.network, weights)
        for name in ("activation", "normalize_obs", "normalize_rewards", "pixel_std", "head"):
            if description["agent"].get(name) != getattr(policy.agent, name, None):
                raise ValueError(f"it has agent.{name}={description['agent'][name]}")
        load_weights(policy.network, weights)
    except ValueError as error:
        raise RlrefError(
            f"init_from={path} does not fit this run: {error}. Use the same agent, network "
            "settings and spaces as it had."
        ) from None
    if partial:
        log.info(f"Loaded {path}, " + (f"except for {', '.join(left)}." if left else "all of it."))


def _with_own_action_layers(
    network: Network, saved: dict[str, np.ndarray]
) -> tuple[dict[str, np.ndarray], list[str]]:
    """The weights to load, and the names of the tensors that are left as they are or dropped."""
    layers = network.action_layers()
    prefixes = tuple(f"{name}." for name, layer in network.named_modules() if layer in layers)
    own = {name: value for name, value in weights_of(network).items() if name.startswith(prefixes)}
    kept = {name: value for name, value in saved.items() if not name.startswith(prefixes)}
    return kept | own, sorted({*own, *saved} - kept.keys())


def make_runtime(settings: Settings, must_compile: bool) -> Runtime:
    return Runtime(
        torch.device(settings.device),
        settings.seed,
        bf16=settings.precision == "bf16",
        capture=settings.device.startswith("cuda") or settings.storage.on_device is True,
        compile=bool(settings.compile),
        must_compile=must_compile,
    )


def make_trainer(
    spec: RunSpec, runtime: Runtime, logger: Logger, demos: Demonstrations | None = None
) -> Trainer:
    settings, envs = spec.settings, spec.envs
    kind = import_subclass(settings.agent.agent_class, Agent, "agent_class")
    if settings.agent._target_ is not None:
        kind = import_subclass(settings.agent._target_, kind, "agent._target_")
    runtime.seed_torch("agent")  # for the layers that a subclass makes
    arguments = as_given(settings.agent.kwargs, "agent.kwargs", copies=False)
    agent = kind(spec.policy.network, settings, runtime, **arguments)
    agent.learner  # noqa: B018  (made now, so that a mistake in it shows before the run starts)
    # Now, and not at the first save. A subclass may have no state until it has acted.
    with suppress(AttributeError, TypeError, KeyError, IndexError, ValueError):
        require_savable(agent.state_dict(), f"{kind.__name__}.state_dict()")

    own_hooks = [
        hook
        for hook in ("act", "observe", "track")
        if not getattr(agent, hook).__module__.startswith("rlref.")
    ]
    if "act" in own_hooks:
        agent.act = CheckedAct(agent.act, needs_value=isinstance(agent, RolloutAgent))
    if "observe" in own_hooks:
        agent.observe = CheckedObserve(agent.observe)
    # A user's hook may keep something for each env, as a recurrent policy does.
    if isinstance(envs, EnvGroups) and (own_hooks or agent.network.state_size):
        envs.step_as_one()
    if demos is None:
        return Trainer(agent, envs, make_storage(spec, runtime), logger)
    Guide(agent, demos).attach()
    if not (rows := replayed_rows(settings, demos)):
        return Trainer(agent, envs, make_storage(spec, runtime), logger)
    rest = replace(
        settings, agent=replace(settings.agent, batch_size=settings.agent.batch_size - rows)
    )
    replay = make_storage(replace(spec, settings=rest), runtime)
    return Trainer(agent, envs, WithDemonstrations(replay, agent, demos), logger)


def make_storage(spec: RunSpec, runtime: Runtime) -> Storage:
    kind, envs = import_object(spec.settings.storage.storage_class, "storage_class"), spec.envs
    return kind(spec.settings, envs.observations, envs.actions, spec.probed_frame_bytes, runtime)
