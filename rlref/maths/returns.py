"""Returns and advantages. A truncation bootstraps from its successor; a termination does not."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from torch import Tensor

from rlref.core import State


def n_step_return(
    reward: Any, terminated: Any, truncated: Any, powers: Any
) -> tuple[Any, Any, Any]:
    """The n-step target's parts (Sutton and Barto 2018, eq. 7.1), on arrays or tensors alike.

        G = sum_{k<m} gamma^k r_k + gamma^m V(s_m)

    The windows are [B, n], and `powers` is gamma^0 to gamma^n. m is n, or less where an episode
    ends in the window. Returns the summed reward, the discount (gamma^m, or 0 after a termination)
    and m - 1, the offset of the last step used; each [B].
    """
    stops = terminated | truncated
    counted = stops.cumsum(1) == stops * 1  # no ending before this step
    used = counted.sum(1)
    discount = powers[used] * ~(terminated & counted).any(1)
    return (reward * powers[:-1] * counted).sum(1), discount, used - 1


def gae(
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    trace_decay: float,
) -> Tensor:
    """Generalised advantage estimation (Schulman et al. 2016, eq. 16). Every tensor is [T, N].

        delta_t = r_t + gamma V(s_{t+1}) - V(s_t)
        A_t = delta_t + gamma lambda A_{t+1}

    `next_value` belongs to each step's true successor. An ending of either kind stops the trace.
    A + V is the lambda-return.
    """
    advantage = reward + gamma * next_value * ~terminated - value
    rows, carry = advantage.unbind(), (gamma * trace_decay * ~(terminated | truncated)).unbind()
    for t in reversed(range(len(rows) - 1)):
        rows[t].addcmul_(carry[t], rows[t + 1])
    return advantage


@dataclass
class _Totals:
    steps: int = 0
    terminations: int = 0
    squared_returns: float = 0.0
    gains: float = 0.0
    losses: float = 0.0
    highest: float = 0.0
    lowest: float = 0.0


class ReturnStatistics:
    """How large an env's discounted returns are, from the rewards seen so far."""

    def __init__(self, num_envs: int, gamma: float) -> None:
        self._gamma = gamma
        self._returns = np.zeros(num_envs)  # discounted sums, each of its env's episode so far
        self.totals = _Totals()

    def add(self, reward: np.ndarray, terminated: np.ndarray, truncated: np.ndarray) -> None:
        """Takes arrays of shape [T, N]."""
        totals, reward = self.totals, reward.astype(np.float64)
        returns, carry = np.empty_like(reward), self._gamma * ~(terminated | truncated)
        for t in range(len(reward)):
            returns[t] = self._returns + reward[t]
            self._returns = returns[t] * carry[t]
        totals.steps += reward.size
        totals.terminations += int(terminated.sum())
        totals.squared_returns += float(np.square(returns).sum())
        totals.gains += float(reward.clip(min=0).sum())
        totals.losses += float(reward.clip(max=0).sum())
        totals.highest = max(totals.highest, float(reward.max()))
        totals.lowest = min(totals.lowest, float(reward.min()))

    def start_from(self, scale: float, steps: int) -> None:
        """As if this many steps had been seen, whose returns had this scale."""
        self.totals = _Totals(steps=steps, squared_returns=scale**2 * steps)

    @property
    def scale(self) -> float:
        """The root mean square of the running discounted return.

        The usual standard deviation is 0 when the return is constant. The floor, a tenth of the
        largest reward, takes the place of clipping rare rewards, which would change the task.
        """
        totals = self.totals
        if not totals.squared_returns:
            return 1.0
        typical = float(np.sqrt(totals.squared_returns / totals.steps))
        return max(typical, totals.highest / 10, -totals.lowest / 10)

    def return_bounds(self) -> tuple[float, float]:
        """A range for the returns of a policy that lasts ten times as long as those seen."""
        totals = self.totals
        if not totals.squared_returns:
            return -1.0, 1.0
        horizon = min(
            1 / max(1 - self._gamma, 1e-4), 10 * totals.steps / max(totals.terminations, 1)
        )
        low = min(totals.losses / totals.steps * horizon, 2 * totals.lowest)
        high = max(totals.gains / totals.steps * horizon, 2 * totals.highest)
        margin = 0.15 * (high - low)
        return low - margin, high + margin

    def state_dict(self) -> State:
        return {"returns": self._returns.tolist(), "totals": asdict(self.totals)}

    def load_state_dict(self, state: State) -> None:
        self._returns, self.totals = np.array(state["returns"]), _Totals(**state["totals"])
