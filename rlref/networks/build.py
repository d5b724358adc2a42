"""The network that a run's settings describe, for training and for saved policies alike."""

from collections.abc import Mapping

import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from rlref.errors import RlrefError
from rlref.maths.seeds import generator
from rlref.networks.actor_critic import ActorCritic
from rlref.networks.q_network import QNetwork
from rlref.settings.schema import DQNSettings, PPOSettings
from rlref.spaces import Actions, Observations

Network = QNetwork | ActorCritic


class WeightsMismatch(ValueError):
    """Saved weights are for another network."""


def build_network(
    settings: DQNSettings | PPOSettings, observations: Observations, actions: Actions, seed: int = 0
) -> Network:
    """Leaves torch's global generator as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(generator(seed, "weights").integers(2**63)))
        if isinstance(settings, PPOSettings):
            return ActorCritic(settings, observations, actions).eval()
        if not isinstance(actions.space, Discrete):
            raise RlrefError(
                f"agent={settings.name} needs Discrete actions, and this env's are "
                f"{actions.space}. Use agent=ppo."
            )
        return QNetwork(settings, observations, actions).eval()


def weights_of(module: nn.Module) -> dict[str, np.ndarray]:
    return {name: value.cpu().contiguous().numpy() for name, value in module.state_dict().items()}


def load_weights(module: nn.Module, weights: Mapping[str, np.ndarray]) -> None:
    """Copies in place, so compiled code sees them. Raises WeightsMismatch if they do not fit."""
    own: dict[str, Tensor] = module.state_dict()
    for name in sorted(own.keys() | weights.keys()):
        here, saved = (
            list(side[name].shape) if name in side else "absent" for side in (own, weights)
        )
        if here != saved:
            raise WeightsMismatch(f"{name} is {saved} in the file and {here} in this network")
    for name, tensor in own.items():
        tensor.copy_(torch.from_numpy(np.array(weights[name])))
