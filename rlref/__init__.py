"""rlref: reference DQN, PPO and SAC agents. Imports are lazy, so that commands start quickly."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

_NAMES = {
    "agents.agent": "Agent",
    "agents.dqn.agent": "DQN",
    "agents.dqn.objective": "DQNObjective",
    "agents.epsilon": "EpsilonSettings epsilon_greedy",
    "agents.ppo.agent": "PPO",
    "agents.ppo.objective": "PPOObjective",
    "agents.pqn.agent": "PQN",
    "agents.pqn.objective": "PQNObjective",
    "agents.rollout_agent": "RolloutAgent",
    "agents.sac.agent": "SAC",
    "agents.sac.objective": "SACObjective",
    "app.api": "train",
    "app.evaluate": "evaluate",
    "core": "Batch Transition",
    "errors": "Interrupted RlrefError",
    "learning.graph": "Graph Runtime",
    "learning.objective": "Loss Objective",
    "learning.target": "TargetNetwork",
    "networks.histogram": "Histogram",
    "networks.layers": "Hidden Linear",
    "networks.network": "ActionValueNetwork Network",
    "networks.torsos": "make_torso",
    "policy.loading": "load_policy",
    "policy.policy": "Policy",
    "runs.callback": "Progress",
    "runs.folder": "TrainResult",
    "settings.agent": "AgentSettings",
    "settings.keys": "key",
    "settings.schema": "Settings",
    "spaces": "Actions Observations",
    "storage.rollout": "Rollout",
}
_HOMES = {name: f"rlref.{home}" for home, names in _NAMES.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rlref' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
