"""Dense layers, plain or noisy."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Self, TypeVar

import torch
from torch import Tensor, nn

from rlref.settings.agent import AgentSettings

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "leaky_relu": partial(nn.LeakyReLU, 0.2),
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
}
HIDDEN_GAIN = 2**0.5
Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)


def orthogonal(layer: Layer, gain: float) -> Layer:
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


class Linear(nn.Linear):
    is_output = False  # it stays in float32, and Muon leaves it to Adam

    def __init__(self, inputs: int, outputs: int, gain: float) -> None:
        super().__init__(inputs, outputs)
        orthogonal(self, gain)
        # Not zero: at the mean observation every ReLU would then sit at 0, with no gradient.
        nn.init.uniform_(self.bias, -gain / (2 * inputs) ** 0.5, gain / (2 * inputs) ** 0.5)

    def as_output(self) -> Self:
        self.is_output = True
        return self


class NoisyLinear(Linear):
    """y = (W + sigma_W * eps_W) x + b + sigma_b * eps_b (Fortunato et al. 2018, eq. 9).

    Factorised noise has eps_W = f(eps_out) f(eps_in)^T and eps_b = f(eps_out), with f(e) =
    sign(e) sqrt(|e|). The layer keeps no noise of its own: it reads its `columns` of the vector of
    normal draws that it is given, and without one it is the mean network.
    """

    def __init__(
        self, inputs: int, outputs: int, gain: float, factorized: bool, sigma: float | None
    ) -> None:
        super().__init__(inputs, outputs, gain)
        self.factorized = factorized
        sigma = (sigma or 0.5) / inputs**0.5 if factorized else sigma or 0.017
        self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), sigma))
        self.bias_sigma = nn.Parameter(torch.full((outputs,), sigma))
        self.noise_size = outputs + (inputs if factorized else inputs * outputs)
        self.columns = slice(0, self.noise_size)

    def forward(self, x: Tensor, noise: Tensor | None = None) -> Tensor:
        if noise is None:
            return super().forward(x)
        draws = noise[self.columns]
        if self.factorized:
            draws = draws.sign() * draws.abs().sqrt()
        for_bias, rest = draws[: self.out_features], draws[self.out_features :]
        for_weight = for_bias[:, None] * rest if self.factorized else rest.view_as(self.weight)
        weight = self.weight + self.weight_sigma * for_weight
        return nn.functional.linear(x, weight, self.bias + self.bias_sigma * for_bias)


def assign_noise_columns(network: nn.Module) -> int:
    """Gives each noisy layer draws of its own, and returns how many the network needs."""
    size = 0
    for layer in network.modules():
        if isinstance(layer, NoisyLinear):
            layer.columns = slice(size, size + layer.noise_size)
            size += layer.noise_size
    return size


MakeLinear = Callable[[int, int, float], Linear]


class Hidden(nn.Module):
    """Dense hidden layers, each with its norm and activation."""

    def __init__(
        self,
        inputs: int,
        widths: Sequence[int],
        settings: AgentSettings,
        linear: MakeLinear = Linear,
    ) -> None:
        super().__init__()
        sizes = [inputs, *widths]
        self.layers = nn.ModuleList(linear(a, b, HIDDEN_GAIN) for a, b in pairwise(sizes))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for width in widths if settings.layer_norm)
        self.activation = ACTIVATIONS[settings.activation]()
        self.size = sizes[-1]

    def forward(self, x: Tensor, noise: Tensor | None = None) -> Tensor:
        for index, layer in enumerate(self.layers):
            x = layer(x) if noise is None else layer(x, noise)
            x = self.activation(self.norms[index](x) if self.norms else x)
        return x
