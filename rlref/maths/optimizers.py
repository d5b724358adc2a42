"""Optimiser rules on one tensor each: they advance its state and return the direction to descend.

They are written out, and not taken from torch.optim, so that the whole gradient step is plain
tensor code that compiles into one graph.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

MUON_MOMENTUM = 0.9


def adam(grad: Tensor, moments: Sequence[Tensor], debias: Sequence[Tensor], eps: float) -> Tensor:
    """Kingma and Ba 2015, with betas 0.9 and 0.999. `debias` is from `adam_debias`."""
    mean, square = moments
    mean.lerp_(grad, 0.1)
    square.lerp_(grad * grad, 0.001)
    return mean * debias[0] / ((square * debias[1]).sqrt() + eps)


def adam_debias(count: Tensor) -> list[tuple[Tensor, ...]]:
    """1 / (1 - beta^count) for both betas and each count; expm1 keeps the digits of 1 - 0.999."""
    # Stacking last makes the compiler keep the numbers, and not work them out for each weight.
    factors = torch.stack([-1 / (count * math.log(beta)).expm1() for beta in (0.9, 0.999)])
    return [row.unbind() for row in factors.unbind()]


def centred_rmsprop(grad: Tensor, moments: Sequence[Tensor], eps: float) -> Tensor:
    """As in Mnih et al. 2015: decay 0.95, and eps inside the root (torch's adds it outside)."""
    mean, square = moments
    mean.lerp_(grad, 0.05)
    square.lerp_(grad * grad, 0.05)
    return grad * ((square - mean * mean).clamp(min=0) + eps).rsqrt()


def muon(grad: Tensor, mean: Tensor) -> Tensor:
    """Nesterov momentum with its singular values brought near 1 (Jordan et al. 2024).

    A convolution counts as the matrix [out, everything else]. The result is scaled to a root mean
    square of about 0.2, like Adam's steps, so both share one learning rate (Liu et al. 2025).
    """
    mean.lerp_(grad, 1 - MUON_MOMENTUM)
    matrix = grad.lerp(mean, MUON_MOMENTUM).reshape(len(grad), -1)
    tall = matrix.shape[0] > matrix.shape[1]
    wide = matrix.T if tall else matrix
    wide = wide / (wide.square().sum().sqrt() + 1e-7)
    for _ in range(5):  # Newton-Schulz: X <- a X + (b S + c S^2) X, with S = X X^T
        gram = wide @ wide.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        wide = torch.addmm(wide, polynomial, wide, beta=3.4445)
    return (wide.T if tall else wide).reshape(grad.shape) * (0.2 * wide.shape[1] ** 0.5)
