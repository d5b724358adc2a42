"""Returns and advantages. A truncation bootstraps from its successor; a termination does not."""

import numpy as np


def n_step_return(
    reward: np.ndarray, terminated: np.ndarray, truncated: np.ndarray, gamma: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The n-step target's parts (Sutton and Barto 2018, eq. 7.1), from windows of shape [B, n].

        G = sum_{k<m} gamma^k r_k + gamma^m V(s_m)

    m is n, or less where an episode ends in the window. Returns the summed reward, the discount
    (gamma^m, or 0 after a termination) and m - 1, the offset of the last step used; each [B].
    """
    if reward.shape[1] == 1:  # the usual case, at a fraction of the cost
        discount = np.where(terminated[:, 0], np.float32(0), np.float32(gamma))
        return reward[:, 0].astype(np.float32), discount, np.zeros(len(reward), np.int64)
    offsets = np.arange(reward.shape[1])
    stops = terminated | truncated
    stops[:, -1] = True
    last = stops.argmax(axis=1)
    total = (reward * gamma**offsets * (offsets <= last[:, None])).sum(axis=1)
    discount = gamma ** (last + 1.0) * ~terminated[np.arange(len(last)), last]
    return total.astype(np.float32), discount.astype(np.float32), last


def gae(
    reward: np.ndarray,
    value: np.ndarray,
    next_value: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    gamma: float,
    trace_decay: float,
) -> np.ndarray:
    """Generalised advantage estimation (Schulman et al. 2016, eq. 16). Every array is [T, N].

        delta_t = r_t + gamma V(s_{t+1}) - V(s_t)
        A_t = delta_t + gamma lambda A_{t+1}

    `next_value` belongs to each step's true successor. An ending of either kind stops the trace.
    """
    advantage = reward + gamma * next_value * ~terminated - value
    carry = gamma * trace_decay * ~(terminated | truncated)
    for t in reversed(range(len(reward) - 1)):
        advantage[t] += carry[t] * advantage[t + 1]
    return advantage.astype(np.float32)
