"""How much memory a network takes to train. The factors come from `benchmarks/memory.py plan`."""

import warnings
from math import prod
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from rlref.networks.network import Network, build_network
from rlref.settings.agent import AgentSettings
from rlref.spaces import Actions, Observations

FLOAT_BYTES = 4
SMALL_NETWORK_NUMBERS = 10_000_000
OUTPUT_COPIES = 4  # the target's passes, dueling, and picking the action each take one
BEYOND_COUNTING = 2**63
_MOMENTS = {"sgd": 0, "muon": 1, "adam": 2, "rmsprop": 2}  # torch's optimisers keep up to 3


class UpdateSize(NamedTuple):
    weight_bytes: int = 0
    largest_weight_bytes: int = 0
    noise_bytes: int = 0  # one draw of it
    input_bytes: int = 0  # this and the next are for one sample
    activation_bytes: int = 0
    convolves: bool = False

    def state_bytes(self, agent: AgentSettings) -> int:
        """The weights, the optimiser's moments, a target network and an average."""
        copies = agent.network_copies + bool(agent.average_lag)
        return (copies + _MOMENTS.get(agent.optimizer, 3)) * self.weight_bytes

    def learning_bytes(self, agent: AgentSettings) -> int:
        """The state, gradients, and the optimiser's temporaries."""
        gradients = (2 + bool(self.noise_bytes)) * self.weight_bytes
        temporaries = 3 * (self.largest_weight_bytes + self.noise_bytes)
        return self.state_bytes(agent) + gradients + temporaries

    def sample_bytes(self, agent: AgentSettings, observations: Observations) -> int:
        """The tensors of one forward and backward pass, per sample."""
        # Standardising the inputs takes copies, which are gone before the layers run.
        standardising = (2 if observations.pixels else 3) * self.input_bytes
        sample = max(standardising, self.input_bytes + self.activation_bytes)
        if agent.network_copies > 1:
            sample += self.input_bytes  # the successor's
        else:
            sample += observations.stack * observations.frame_bytes + self.input_bytes // 4
        return sample + FLOAT_BYTES * min(agent.loss_numbers, BEYOND_COUNTING)


class _TooLarge(Exception):
    pass


class _OnlyIfSmall(TorchFunctionMode):
    """Stops before layers' weights, or convolutions' outputs, take much memory."""

    numbers = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.empty and args:
            self.numbers += prod(args if isinstance(args[0], int) else args[0])
        if func in (torch.linspace, torch.arange) and args:  # atoms and quantiles
            self.numbers += args[-1] if isinstance(args[-1], int) else 0
        outputs = len(args[1]) * prod(args[0].shape[2:]) if func is torch.conv2d else 0
        if self.numbers + outputs > SMALL_NETWORK_NUMBERS:
            raise _TooLarge
        return func(*args, **(kwargs or {}))


def measure_network(
    agent: AgentSettings, observations: Observations, actions: Actions, seed: int = 0
) -> tuple[Network | None, UpdateSize]:
    """A large network is traced on the meta device, which allocates nothing, and is not returned.

    A small one is simply built, since torch takes seconds to load its meta kernels.
    """

    def trace() -> tuple[Network, UpdateSize]:
        network = build_network(agent, observations, actions, seed)
        return network, _size_of(network, observations, actions)

    try:
        with _OnlyIfSmall():
            return trace()
    except _TooLarge:
        pass
    try:
        with torch.device("meta"), warnings.catch_warnings(action="ignore"):
            return None, trace()[1]
    except Exception as error:
        if "overflow" in str(error).lower():  # torch counts a tensor's bytes in 64 bits
            return None, UpdateSize(BEYOND_COUNTING)
    return trace()  # a user's own torso may need its tensors' values


def _size_of(network: Network, observations: Observations, actions: Actions) -> UpdateSize:
    # A loss over the actions' options keeps a few tensors as wide as they are.
    outputs = [4 * FLOAT_BYTES * (actions.options + actions.numbers)]

    def note(module: nn.Module, inputs: Any, output: Any) -> None:
        copies = OUTPUT_COPIES if getattr(module, "is_output", False) else 1
        outputs.append(copies * output.nbytes if isinstance(output, torch.Tensor) else 0)

    layers = [m for m in network.modules() if not any(m.children()) and m is not network.inputs]
    hooks = [m.register_forward_hook(note) for m in layers if not isinstance(m, nn.Identity)]
    with torch.no_grad():
        network(torch.zeros(1, *observations.shape))
    for hook in hooks:
        hook.remove()
    weights = [weight.nbytes for weight in network.parameters()]
    return UpdateSize(
        weight_bytes=sum(weights),
        largest_weight_bytes=max(weights),
        noise_bytes=FLOAT_BYTES * network.noise_size,
        input_bytes=FLOAT_BYTES * prod(network.inputs.shape),
        activation_bytes=sum(outputs),
        convolves=any(isinstance(layer, nn.Conv2d) for layer in layers),
    )
