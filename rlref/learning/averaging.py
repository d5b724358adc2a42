"""An average of a run's recent weights, which plays without the noise of the last few updates."""

import copy

import torch

from rlref.core import State
from rlref.networks.network import Network
from rlref.networks.weights import load_weights, weights_of


class WeightAverage:
    """The weights at step t count by t^(1 / lag - 2), so their mean age is `lag` times the steps
    so far (the power-function average of Karras et al. 2024). It thus fits a run of any length.

    Buffers, such as the input statistics, are not averaged: both networks share them.
    """

    def __init__(self, learning: Network, lag: float) -> None:
        shared = {id(buffer): buffer for buffer in learning.buffers()}
        self.network = copy.deepcopy(learning, shared).requires_grad_(False)
        learning.averages.append(self.network)
        self._pairs = list(zip(self.network.parameters(), learning.parameters(), strict=True))
        self._power, self._step, self._updates = 1 / lag - 1, 0, 0

    @torch.no_grad()
    def follow(self, step: int, updates: int) -> None:
        if updates > self._updates:
            share = 1 - (self._step / step) ** self._power
            for average, weight in self._pairs:
                average.lerp_(weight, share)
            self._step, self._updates = step, updates

    def state_dict(self) -> State:
        return {"tensors": weights_of(self.network), "counters": [self._step, self._updates]}

    def load_state_dict(self, state: State) -> None:
        load_weights(self.network, state["tensors"])
        self._step, self._updates = state["counters"]
