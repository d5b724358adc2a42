"""Where and how an agent's tensor code runs: the device, the precision, capture, the compiler."""

import logging
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlref.errors import RlrefError
from rlref.learning import cuda
from rlref.learning.tracing import compile_module

log = logging.getLogger(__name__)

CPU = torch.device("cpu")


def in_a_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip()[:200]}".splitlines()[0]


@dataclass
class Runtime:
    device: torch.device
    compile: bool = False
    must_compile: bool = False  # if not, a failure to compile turns `compile` off
    bf16: bool = False
    on_fallback: Callable[[], None] = lambda: None
    device_loop: bool = False  # data is made on the device where it can be, and not uploaded
    capture: bool = False

    @cached_property
    def _on_cpu(self) -> bool:
        return self.device.type == "cpu"

    def tensor(self, array: np.ndarray | Tensor) -> Tensor:
        if not isinstance(array, np.ndarray):  # asking for Tensor would go through its metaclass
            return array
        array = np.asarray(array, order="C")
        if self._on_cpu:
            return torch.from_numpy(array)
        return self._staged(array).to(self.device, non_blocking=self.device.type == "cuda")

    def upload(self, out: Tensor, source: np.ndarray | Tensor) -> None:
        if isinstance(source, Tensor):
            out.copy_(source)
        elif out.is_cpu:  # torch would wake its threads, and the emulators have the cores
            out.numpy()[...] = source
        else:
            out.copy_(self._staged(source), non_blocking=out.is_cuda)

    def _staged(self, array: np.ndarray) -> Tensor:
        return cuda.pinned(array) if self.device.type == "cuda" else torch.from_numpy(array)

    def download(self, tensors: Sequence[Tensor]) -> list[np.ndarray]:
        """Of a captured graph they are copies, since its next replay overwrites its outputs."""
        if self._on_cpu:
            return [x.numpy().copy() if self.capture else x.numpy() for x in tensors]
        if self.device.type == "cuda":
            return cuda.download(tensors)
        return [tensor.cpu().numpy() for tensor in tensors]

    def normal(self, rng: np.random.Generator, *shape: int) -> np.ndarray | Tensor:
        if not self.device_loop:
            return rng.standard_normal(shape, np.float32)
        return torch.randn(shape, generator=self._seeded_from(rng), device=self.device)

    def uniform(self, rng: np.random.Generator, *shape: int) -> np.ndarray | Tensor:
        if not self.device_loop:
            return rng.random(shape, np.float32)
        return torch.rand(shape, generator=self._seeded_from(rng), device=self.device)

    def _seeded_from(self, rng: np.random.Generator) -> torch.Generator:
        """Seeded for each draw, so that no checkpoint holds a state that fits one device only."""
        return self._generator.manual_seed(int(rng.integers(2**63)))

    @cached_property
    def _generator(self) -> torch.Generator:
        return torch.Generator(self.device if self.device.type == "cuda" else CPU)

    def seed_layers(self, seed: int) -> None:
        """Seeds torch's own generator, which Dropout and `torch.rand` draw from."""
        if self.device.type == "cpu":
            torch.default_generator.manual_seed(seed)
        elif self.device.type != "meta":
            torch.get_device_module(self.device).manual_seed(seed)

    def accelerate(self, module: nn.Module, what: str) -> Callable[..., Any]:
        """`module` itself, or its compiled form. Its arguments must keep their shapes."""
        if not self.compile:
            return module
        chosen: Callable[..., Any] | None = None

        def call(*args: Tensor) -> Any:
            nonlocal chosen
            if chosen is not None:
                return chosen(*args)
            chosen, result = self._compile_and_call(module, args, what)
            return result

        return call

    def _compile_and_call(
        self, module: nn.Module, args: tuple[Tensor, ...], what: str
    ) -> tuple[Callable[..., Any], Any]:
        if self.compile:
            log.info(f"Compiling {what}. This takes up to a minute once, then comes from a cache.")
            start = perf_counter()
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    compiled = compile_module(module, args)
                    result = compiled(*args)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:
                reason = in_a_line(error)
                if self.must_compile:
                    raise RlrefError(
                        f"Compiling failed ({reason}). Set compile=false to run eagerly."
                    ) from None
                log.warning(f"Compiling failed ({reason}), so this run goes on eagerly.")
                self.compile = False
                self.on_fallback()
            else:
                log.info(f"Compiled in {perf_counter() - start:.0f} s.")
                return compiled, result
        return module, module(*args)
