"""A copy of a network that lags behind it."""

import copy

from torch import Tensor, nn


class TargetNetwork(nn.Module):
    """Call it as `online` is called. It is never trained, and moves only in `follow`."""

    def __init__(self, online: nn.Module, target: nn.Module | None = None) -> None:
        """`target` is a copy that has been made already."""
        super().__init__()
        self.target = copy.deepcopy(online).requires_grad_(False) if target is None else target
        self._online = [online]  # in a list, so that it does not count as a part of this module
        self._pairs: list[tuple[Tensor, Tensor, bool]] = []

    def forward(self, *inputs: Tensor | None) -> Tensor:
        return self.target(*inputs)

    def train(self, mode: bool = True) -> "TargetNetwork":
        return super().train(False)

    def follow(self, share: float = 1.0) -> None:
        """Moves the weights this share of the way to the online ones, and copies the buffers."""
        if not self._pairs:  # only now are both on their device
            ours, theirs = self.target.state_dict(), self._online[0].state_dict()
            weights = dict(self.target.named_parameters())
            self._pairs = [(ours[name], theirs[name], name in weights) for name in ours]
        for target, online, is_weight in self._pairs:
            if is_weight and share < 1:
                target.lerp_(online, share)
            else:
                target.copy_(online)
