"""One function of fixed-shape tensors, run eagerly, compiled, or as a captured graph."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

from rlref.core import Batch, Feed
from rlref.learning import cuda, tracing
from rlref.learning.runtime import Runtime, in_a_line

log = logging.getLogger(__name__)

Work = Callable[[Batch], Sequence[Tensor]]
CHECKED_REPLAYS = 3
_FORM = attrgetter("shape", "dtype")


class _WithStorage(nn.Module):
    """The work between its storage's code, which picks the samples and takes their priorities."""

    def __init__(self, owner: nn.Module, work: Work, feed: Feed) -> None:
        super().__init__()
        self.owner = owner
        self._parts = (list(feed.fields), feed.read, work, feed.prioritize)

    def forward(self, *tensors: Tensor) -> Sequence[Tensor]:
        names, read, work, prioritize = self._parts
        with torch.no_grad():
            batch = Batch(**dict(zip(names, tensors, strict=True)))
            batch = read(batch) if read else batch
            outputs = work(batch)
            if prioritize is None:
                return outputs
            prioritize(batch, outputs[-1])
            return outputs[:-1]


class Graph:
    """Calls `work`, which may read and change the parameters and buffers of `owner`.

    The first feed fixes the shapes; one of other shapes runs eagerly. The outputs hold only until
    the next call.
    """

    def __init__(self, owner: nn.Module, work: Work, runtime: Runtime, what: str) -> None:
        self._owner, self._work, self._runtime, self._what = owner, work, runtime, what
        self._signature: list[Any] = []
        self._captured: Captured | None = None

    def __call__(self, feed: Feed) -> Sequence[Tensor]:
        runtime, values = self._runtime, feed.fields.values()
        signature = [feed.read, *feed.fields, *map(_FORM, values)]
        if not self._signature:
            self._signature, module = signature, _WithStorage(self._owner, self._work, feed)
            self._run = runtime.accelerate(module, self._what)
            if runtime.capture:
                self._captured = Captured(module, self._run, feed, runtime, self._what)
        elif signature != self._signature:
            return _WithStorage(self._owner, self._work, feed)(*map(runtime.tensor, values))
        if self._captured is None:
            return self._run(*map(runtime.tensor, values))
        return self._captured(feed)


class Captured:
    """Replays a recording of `run`, once its first replays have done what `run` itself does."""

    def __init__(
        self, module: nn.Module, run: Callable[..., Any], feed: Feed, runtime: Runtime, what: str
    ) -> None:
        self._module, self._runtime, self._what = module, runtime, what
        self._inputs = [
            value if isinstance(value, Tensor) else runtime.tensor(value.copy())
            for value in feed.fields.values()
        ]
        self._run, self._uncaptured = run, partial(run, *self._inputs)
        state = [tensor.detach() for tensor in tracing.state_of(module).values()]
        self._changing = state + [feed.fields[name] for name in feed.written]
        self._checks_left = CHECKED_REPLAYS
        self.replay: Callable[[], None] | None = None
        self.outputs: Sequence[Tensor] = ()

    def __call__(self, feed: Feed) -> Sequence[Tensor]:
        for fixed, value in zip(self._inputs, feed.fields.values(), strict=True):
            if value is not fixed:
                self._runtime.upload(fixed, value)
        if self._checks_left:
            return self._checked_replay()
        if self.replay is None:
            return self._uncaptured()
        self.replay()
        return self.outputs

    def _checked_replay(self) -> Sequence[Tensor]:
        self._checks_left -= 1
        before = [tensor.clone() for tensor in self._changing]
        expected = self._trial(
            lambda: [*self._uncaptured(), *map(torch.clone, self._changing)], before
        )
        try:
            if self.replay is None:
                self.replay, self.outputs = self._trial(self._record, before)
            self.replay()
            starts = [*map(torch.zeros_like, self.outputs), *before]
            if all(map(_agree, [*self.outputs, *self._changing], expected, starts)):
                return self.outputs
            problem = "its replay differs from the eager step"
        except Exception as error:
            problem = in_a_line(error)
        log.warning(f"Capturing {self._what} failed ({problem}), so it goes on eagerly.")
        self.replay, self.outputs, self._checks_left = None, (), 0
        self._set(expected[len(expected) - len(before) :])
        return expected[: len(expected) - len(before)]

    def _record(self) -> tuple[Callable[[], None], Sequence[Tensor]]:
        if self._runtime.device.type == "cuda":
            return cuda.capture(self._uncaptured)
        return tracing.record(
            self._module, self._inputs, self._run if self._runtime.compile else None
        )

    def _trial(self, work: Callable[[], Any], before: list[Tensor]) -> Any:
        """Runs `work`, and undoes what it did to the tensors and to torch's generators."""
        device = self._runtime.device
        with torch.random.fork_rng([device] * (device.type == "cuda")):
            result = work()
        self._set(before)
        return result

    def _set(self, values: Sequence[Tensor]) -> None:
        for tensor, value in zip(self._changing, values, strict=True):
            tensor.copy_(value)


def _agree(found: Tensor, expected: Tensor, start: Tensor) -> bool:
    """Within a hundredth of the step's own change, which a tolerance on the value would hide."""
    found, expected, start = (x.double().nan_to_num(0, 0, 0) for x in (found, expected, start))
    return bool((found - expected).norm() <= 0.01 * (expected - start).norm())
