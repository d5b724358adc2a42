"""The two terms that Munchausen adds to DQN's target (Vieillard et al. 2020, eq. 2).

    r + alpha clip(tau ln pi(a|s), l, 0) + gamma sum_a' pi(a'|s') (z(s', a') - tau ln pi(a'|s'))

with pi = softmax(q / tau) over the legal actions. z is the Q-value, or each of its quantiles.
"""

from torch import Tensor

from rlref.maths.losses import masked, of_action


def bonus(
    q_values: Tensor,
    action: Tensor,
    tau: float,
    alpha: float,
    floor: float,
    legal: Tensor | None = None,
) -> Tensor:
    """What is added to the reward, [B, 1], from Q-values [B, A]."""
    log_policy = of_action(masked(legal, q_values / tau).log_softmax(dim=1)[:, :, None], action)
    return alpha * (tau * log_policy).clamp(min=floor)


def soft_value(
    outputs: Tensor, q_values: Tensor, tau: float, legal: Tensor | None = None
) -> Tensor:
    """The sum over next actions, [B, K], from z [B, A, K] and the Q-values that define pi."""
    log_policy = masked(legal, q_values / tau).log_softmax(dim=1)[:, :, None]
    return (log_policy.exp() * (outputs - tau * log_policy)).sum(dim=1)
