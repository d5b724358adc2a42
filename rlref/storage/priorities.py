"""Prioritized replay, on the host and on the device. A slot is a step's place in the ring."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlref.core import Batch, State, committed_zeros, restore_array
from rlref.learning.graph import Graph, Runtime
from rlref.storage.frames import ring_spans

BYTES_PER_STEP = 9
MIN_PRIORITY = 1e-8
DEVICE_UNIT = 2**24


class SumTree:
    """Sums over 32 children a node: a million leaves lie four levels deep, not twenty.

    A parent is summed afresh from its children, never adjusted, so rounding errors cannot build up.
    """

    FAN_OUT = 32

    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []  # leaves first; each [nodes above, FAN_OUT]
        while not self._levels or size > 1:
            size = -(-size // self.FAN_OUT)
            self._levels.append(committed_zeros((size, self.FAN_OUT), np.float64))
        self.leaves = self._levels[0].reshape(-1)

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def set(self, leaves: np.ndarray, values: np.ndarray | float) -> None:
        self.leaves[leaves] = values
        nodes = leaves
        for children, parents in zip(self._levels, self._levels[1:], strict=False):
            nodes = nodes // self.FAN_OUT
            parents.reshape(-1)[nodes] = children.take(nodes, axis=0).sum(axis=1)

    def rebuild(self) -> None:
        for children, parents in zip(self._levels, self._levels[1:], strict=False):
            parents.reshape(-1)[: len(children)] = children.sum(axis=1)

    def find(self, mass: np.ndarray) -> np.ndarray:
        """The leaves at these points of [0, total]. Never one whose value is 0."""
        nodes, rows = np.zeros(len(mass), np.int64), np.arange(len(mass))
        for level in reversed(self._levels):
            values = level.take(nodes, axis=0)
            ends = values.cumsum(axis=1)
            # Rounding may carry a point past its node's last child that has any mass.
            mass = np.clip(mass, 0, np.nextafter(ends[:, -1], 0))
            child = (ends > mass[:, None]).argmax(axis=1)
            mass = mass - (ends[rows, child] - values[rows, child])
            nodes = nodes * self.FAN_OUT + child
        return nodes


class Priorities:
    """Proportional prioritized replay (Schaul et al. 2016).

        P(i) = p_i^alpha / sum_k p_k^alpha,   w_i = P(i)^-beta / max over the batch

    A new step gets the largest priority seen so far. The paper divides by the largest weight in
    the buffer; one stale, tiny priority would then shrink every gradient.
    """

    def __init__(self, capacity: int, alpha: float) -> None:
        self._capacity, self._alpha = capacity, alpha
        self._tree, self._max_priority = SumTree(capacity), 1.0
        self._taken: list[tuple[np.ndarray, Tensor]] = []

    def admit(self, steps: range) -> None:
        self._tree.set(np.array(steps) % self._capacity, self._max_priority**self._alpha)

    def evict(self, steps: range) -> None:
        self.exclude(np.array(steps) % self._capacity)

    def exclude(self, slots: np.ndarray) -> None:
        self._tree.set(slots, 0.0)

    def draw(self, points: np.ndarray, beta: float) -> tuple[Any, Any]:
        """The slots at these shares of the total, and their weights."""
        slots = self._tree.find(points * self._tree.total)
        mass = self._tree.leaves[slots]
        return slots, ((mass.min() / mass) ** beta).astype(np.float32)

    def take(self, slots: Any, priorities: Tensor) -> None:
        """They count from the next `settle`, so that a vector step waits once for them all."""
        self._taken.append((slots, priorities.clone()))

    def rescale(self, factor: float) -> None:
        self.settle()
        self._max_priority *= factor
        self._tree.leaves *= factor**self._alpha
        self._tree.rebuild()

    def settle(self) -> None:
        if self._taken:
            slots, tensors = zip(*self._taken, strict=True)
            priorities = torch.cat(tensors).cpu().numpy().astype(np.float64)
            priorities = np.maximum(priorities, MIN_PRIORITY)
            self._max_priority = max(self._max_priority, float(priorities.max()))
            self._tree.set(np.concatenate(slots), priorities**self._alpha)
            self._taken.clear()

    def state_dict(self) -> State:
        return {"leaves": self._tree.leaves, "max_priority": self._max_priority}

    def load_state_dict(self, state: State) -> None:
        restore_array(self._tree.leaves, np.asarray(state["leaves"])[: self._capacity])
        self._tree.rebuild()
        self._max_priority = state["max_priority"]


class DevicePriorities:
    """The same with no wait: a running sum and a binary search take the tree's place.

    The leaves are integers, since a GPU's running sum of floats differs from run to run.
    """

    def __init__(self, capacity: int, alpha: float, runtime: Runtime) -> None:
        self._capacity, self._alpha, self._runtime = capacity, alpha, runtime
        self._largest_leaf = 2**62 // capacity  # so that the sum cannot overflow
        owner = nn.Module()
        self._leaves = owner.leaves = nn.Buffer(runtime.zeros((capacity,), np.int64))
        self._max_priority = owner.max_priority = nn.Buffer(runtime.zeros((), np.float32).add_(1))
        self._draw = Graph(owner, self._search, runtime, "the draw by priority", compiles=False)
        self._take = Graph(owner, self._write, runtime, "the new priorities", compiles=False)

    def _leaf(self, priority: Tensor) -> Tensor:
        return (priority**self._alpha * DEVICE_UNIT).clamp(1, self._largest_leaf).long()

    def admit(self, steps: range) -> None:
        leaf = self._leaf(self._max_priority)
        for slots, _ in ring_spans(steps.start, len(steps), self._capacity):
            self._leaves[slots].copy_(leaf)

    def evict(self, steps: range) -> None:
        for slots, _ in ring_spans(steps.start, len(steps), self._capacity):
            self._leaves[slots].zero_()

    def exclude(self, slots: np.ndarray) -> None:
        self._leaves.index_fill_(0, self._runtime.tensor(slots), 0)

    def draw(self, points: np.ndarray, beta: float) -> tuple[Any, Any]:
        slots, weight = self._draw(Batch(points=points, beta=float(beta)))
        return slots, weight

    def _search(self, batch: Batch) -> tuple[Tensor, Tensor]:
        ends = self._leaves.cumsum(0)
        mass = (batch.points * ends[-1]).long().clamp(max=ends[-1] - 1)
        slots = torch.searchsorted(ends, mass, right=True)
        picked = self._leaves[slots].float()
        return slots, (picked.min() / picked) ** batch.beta

    def take(self, slots: Any, priorities: Tensor) -> None:
        self._take(Batch(slots=slots, new=priorities))

    def _write(self, batch: Batch) -> tuple[()]:
        """A slot that was picked twice gets the larger priority, whichever write comes last."""
        new = batch.new.nan_to_num(0, 0, 0).clamp(min=MIN_PRIORITY)
        self._leaves.scatter_reduce_(0, batch.slots, self._leaf(new), "amax", include_self=False)
        self._max_priority.copy_(torch.maximum(self._max_priority, new.max()))
        return ()

    def rescale(self, factor: float) -> None:
        self._max_priority.mul_(factor)
        self._leaves.copy_((self._leaves.double() * factor**self._alpha).ceil())

    def settle(self) -> None:
        """They have counted at once."""

    def state_dict(self) -> State:
        leaves = self._leaves.cpu().numpy() / DEVICE_UNIT
        return {"leaves": leaves, "max_priority": float(self._max_priority)}

    def load_state_dict(self, state: State) -> None:
        leaves = np.ceil(np.asarray(state["leaves"])[: self._capacity] * DEVICE_UNIT)
        leaves = leaves.clip(max=self._largest_leaf).astype(np.int64)
        self._leaves[: len(leaves)].copy_(torch.from_numpy(leaves))
        self._max_priority.fill_(state["max_priority"])
