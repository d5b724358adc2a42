"""Action distributions over a network's outputs [B, size]. Actions are [B, D], in standard form.

Sampling takes its randomness as an argument, so that eager and compiled code draw the same.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Categorical(nn.Module):
    """D independent choices, each among its own number of options."""

    absent: Tensor

    def __init__(self, counts: np.ndarray) -> None:
        super().__init__()
        self._shape = (len(counts), int(counts.max()))
        self.size = math.prod(self._shape)
        padding = np.arange(self._shape[1]) >= counts[:, None]
        self.register_buffer("absent", torch.tensor(padding * -1e9).float(), persistent=False)

    def _logits(self, outputs: Tensor) -> Tensor:
        return outputs.unflatten(1, self._shape) + self.absent

    def draw_noise(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.gumbel(size=(count, *self._shape)).astype(np.float32)

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return (self._logits(outputs) + noise).argmax(dim=2)

    def mode(self, outputs: Tensor) -> Tensor:
        return self._logits(outputs).argmax(dim=2)

    def log_prob(self, outputs: Tensor, action: Tensor) -> Tensor:
        chosen = action[:, :, None] == torch.arange(self._shape[1], device=action.device)
        return (self._logits(outputs).log_softmax(dim=2) * chosen).sum(dim=(1, 2))

    def entropy(self, outputs: Tensor) -> Tensor:
        log_p = self._logits(outputs).log_softmax(dim=2)
        return -(log_p.exp() * log_p).sum(dim=(1, 2))


class Gaussian(nn.Module):
    """D independent normals. Their spread is learnt, and the same in every state."""

    def __init__(self, size: int, initial_std: float) -> None:
        super().__init__()
        self.size = size
        self.log_std = nn.Parameter(torch.full((size,), math.log(initial_std)))

    def draw_noise(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.standard_normal((count, self.size), np.float32)

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return outputs + self.log_std.exp() * noise

    def mode(self, outputs: Tensor) -> Tensor:
        return outputs

    def log_prob(self, outputs: Tensor, action: Tensor) -> Tensor:
        standard = (action - outputs) / self.log_std.exp()
        return (-0.5 * standard.square() - self.log_std - _LOG_ROOT_TWO_PI).sum(dim=1)

    def entropy(self, outputs: Tensor) -> Tensor:
        return (self.log_std + 0.5 + _LOG_ROOT_TWO_PI).sum().expand(len(outputs))
