"""All that is particular to CUDA: finding a card, its switches, transfers, and graph capture."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

Outputs = Sequence[Tensor]


def why_unusable(name: str) -> str | None:
    """A card may be counted though CUDA cannot start on it, or torch has no kernels for it."""
    if int(name.partition(":")[2] or 0) >= torch.cuda.device_count():
        return f"torch {torch.__version__} finds no such GPU here"
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        try:
            if torch.cuda.is_available():
                torch.ones(1, device=name).add(1).item()
                return None
            reason = str(said[-1].message) if said else "is the driver too old for this torch?"
        except (RuntimeError, AssertionError) as error:
            reason = str(error)
    return f"CUDA cannot start on the card ({reason.strip().splitlines()[0]})"


@contextmanager
def configured(name: str, tf32: bool) -> Iterator[None]:
    """Makes this the current card, with repeatable convolutions, and then puts all back.

    Torch has older and newer switches for TF32, and reading an older one raises unless the two
    agree. So both are set, the older first.
    """
    backends: Any = torch.backends
    cudnn, operations = (
        backends.cudnn,
        (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn),
    )
    with ExitStack() as restore:
        for operation in (*operations, backends.mkldnn.matmul):
            restore.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
        for switch in ("deterministic", "benchmark"):
            restore.callback(setattr, cudnn, switch, getattr(cudnn, switch))
        matmul_before, cudnn_before = "highest", True  # if the caller has used the newer ones alone
        with suppress(RuntimeError):
            matmul_before = torch.get_float32_matmul_precision()
        with suppress(RuntimeError):
            cudnn_before = cudnn.allow_tf32
        restore.callback(torch.set_float32_matmul_precision, matmul_before)
        restore.callback(setattr, cudnn, "allow_tf32", cudnn_before)

        torch.set_float32_matmul_precision("high" if tf32 else "highest")
        cudnn.allow_tf32, cudnn.deterministic, cudnn.benchmark = tf32, True, False
        for operation in operations:
            operation.fp32_precision = "tf32" if tf32 else "ieee"
        with torch.cuda.device(name):
            yield


def pinned(array: np.ndarray) -> Tensor:
    """A copy that uploads without a wait. Torch reuses its memory only once the upload is done."""
    staging = torch.empty(array.shape, dtype=torch.from_numpy(array).dtype, pin_memory=True)
    staging.numpy()[...] = array
    return staging


def download(tensors: Outputs) -> list[np.ndarray]:
    """One wait for all of them, in which this thread sleeps and leaves its core to an emulator."""
    copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
    done = torch.cuda.Event(blocking=True)
    done.record()
    done.synchronize()
    return [copy.numpy().copy() for copy in copies]


def capture(work: Callable[[], Outputs]) -> tuple[Callable[[], None], Outputs]:
    """`work` as one launch, and the tensors that each launch fills. It runs `work` once."""
    main, side, graph = torch.cuda.current_stream(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(main)
    with torch.cuda.stream(side), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Libraries set themselves up in a trial run. A wait is refused there, where it does no
        # harm; in the capture it would leave the stream unusable.
        strictness = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("error")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode(strictness)
            main.wait_stream(side)
        with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            outputs = work()
    return graph.replay, outputs
