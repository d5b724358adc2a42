"""A module's whole work as one flat graph: to be compiled, or to stand in for a CUDA graph."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import GraphModule

from rlref.learning.rewrites import CPU_REWRITES

aten = torch.ops.aten
_NOT_CAPTURABLE = {
    aten._local_scalar_dense.default: "waits for a number from the device",
    aten.lift_fresh_copy.default: "makes a tensor from data on the host",
}


def state_of(module: nn.Module) -> dict[str, Tensor]:
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


def _trace(
    module: nn.Module, example: Sequence[Tensor], rewrites: dict[Any, Any]
) -> tuple[GraphModule, list[Tensor]]:
    """Runs the eager code on fake tensors, gradients and changes to its own tensors included.

    The graph takes the module's parameters and buffers, which are returned too, then the inputs.
    """
    from torch.fx.experimental.proxy_tensor import make_fx

    named = state_of(module)

    def flat(*tensors: Tensor) -> Any:
        state = dict(zip(named, tensors, strict=False))
        return torch.func.functional_call(module, state, tensors[len(named) :])

    graph = make_fx(flat, rewrites, tracing_mode="fake")(*named.values(), *example)
    return graph, [tensor.detach() for tensor in named.values()]


def compile_module(module: nn.Module, example: Sequence[Tensor]) -> Callable[..., Any]:
    """Traced first, since torch.compile alone would split at the backward pass."""
    on_cpu = example[0].is_cpu
    graph, state = _trace(module, example, CPU_REWRITES if on_cpu else {})
    # torch.compile's backend, called directly: for a small network, checking torch.compile's
    # guards and calling each kernel from Python would cost as much as the arithmetic.
    from torch import _inductor

    # The pattern matcher would undo the rewrite of addmm.
    options = {"cpp_wrapper": on_cpu, "compile_threads": 1, "pattern_matcher": not on_cpu}
    options["size_asserts"] = False  # a Graph compares shapes, and its arrays are contiguous
    return partial(_inductor.compile(graph, [*state, *example], options), *state)


def record(
    module: nn.Module, inputs: Sequence[Tensor], fused: Callable[..., Any] | None
) -> tuple[Callable[[], None], Sequence[Tensor]]:
    """Stands in for CUDA's capture, under its rules, and returns what `cuda.capture` does.

    The Python code runs once, and its values are frozen. Each replay reads the tensors that were
    there then, and overwrites the same outputs. Waits, and shapes that depend on data, are refused.
    """
    graph, state = _trace(module, inputs, {})
    for node in graph.graph.nodes:
        if node.target in _NOT_CAPTURABLE:
            raise RuntimeError(f"it {_NOT_CAPTURABLE[node.target]}")
        if any(type(size) is not int for size in getattr(node.meta.get("val"), "shape", ())):
            raise RuntimeError(f"the shape of {node.name} depends on the data")
    run = partial(fused, *inputs) if fused else partial(graph, *state, *inputs)
    outputs = [output.clone() for output in run()]

    def replay() -> None:
        for output, result in zip(outputs, run(), strict=True):
            output.copy_(result)

    return replay, outputs
