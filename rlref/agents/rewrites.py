"""Cheaper forms of a few operations, put in when a step is traced for the CPU's compiler.

Each gives the same result up to rounding, or `NotImplemented` to leave the operation as it is.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

MIN_NUMBERS_TO_SPLIT = 500_000


def _addmm(bias: Tensor, left: Tensor, right: Tensor, **factors: float) -> Any:
    """A bias is added in the activation's loop, and not copied into the product beforehand."""
    return NotImplemented if factors else left @ right + bias


def _mm(left: Tensor, right: Tensor) -> Any:
    """A block of columns per thread: MKL itself shares out a small batch's product poorly."""
    threads, columns = torch.get_num_threads(), right.shape[1]
    if threads == 1 or columns % threads or right.numel() < MIN_NUMBERS_TO_SPLIT:
        return NotImplemented
    blocks = right.unflatten(1, (threads, -1)).transpose(0, 1)
    return torch.bmm(left.expand(threads, -1, -1), blocks).transpose(0, 1).flatten(1)


def _tanh(x: Tensor) -> Any:
    """Within 2e-7 of the library's tanh, which is far slower than its exponential."""
    return 2 * torch.sigmoid(2 * x) - 1


CPU_REWRITES: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.addmm.default: _addmm,
    torch.ops.aten.mm.default: _mm,
    torch.ops.aten.tanh.default: _tanh,
}
