"""Returns and advantages. A truncation bootstraps from its successor; a termination does not."""

from typing import Any

from torch import Tensor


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
