"""Losses, one value per sample. Whoever calls them weights and averages."""

import torch
from torch import Tensor


def huber(error: Tensor) -> Tensor:
    """e^2 / 2 within +-1, and |e| - 1/2 beyond: the error clipping of Mnih et al. 2015."""
    size = error.abs()
    return torch.where(size <= 1, 0.5 * error.square(), size - 0.5)


def project_onto(support: Tensor, atoms: Tensor, probability: Tensor) -> Tensor:
    """Moves a distribution onto an evenly spaced support (Bellemare et al. 2017, eq. 7).

        m_i = sum_j max(0, 1 - |clip(atom_j) - z_i| / dz) p_j

    support [K]; atoms and probability [B, K]; result [B, K]. Unlike the paper's floor-and-ceiling
    loop, this form loses no mass when an atom falls exactly on the support.
    """
    spacing = (support[-1] - support[0]) / (len(support) - 1)
    distance = (atoms.clamp(support[0], support[-1])[:, None, :] - support[:, None]).abs()
    return ((1 - distance / spacing).clamp(min=0) * probability[:, None, :]).sum(dim=2)


def categorical_kl(target: Tensor, logits: Tensor) -> Tensor:
    """KL(target || softmax(logits)); both [B, K]. It has the gradient of the cross-entropy."""
    log_target = target.clamp(min=1e-30).log()
    return (target * (log_target - logits.log_softmax(dim=1))).sum(dim=1)


def midpoints(count: int, device: torch.device) -> Tensor:
    """The fractions (i + 1/2) / K, as [1, K]."""
    return (torch.arange(count, device=device)[None] + 0.5) / count


def quantile_huber(
    quantiles: Tensor, target: Tensor, fractions: Tensor | None = None, kappa: float = 1.0
) -> Tensor:
    """Quantile regression (Dabney et al. 2018, IQN, eq. 3); all [B, K].

        sum_i mean_j |tau_i - 1{u_ij < 0}| kappa huber(u_ij / kappa),  u_ij = target_j - quantile_i

    The fractions tau_i are the midpoints unless given. At kappa = 0 the last factor is |u|, and
    only then is the minimum at the true quantiles.
    """
    if fractions is None:
        fractions = midpoints(quantiles.shape[1], quantiles.device)
    tau, error = fractions[:, :, None], target[:, None, :] - quantiles[:, :, None]
    size = (
        error.abs() if kappa == 0 else huber(error) if kappa == 1 else kappa * huber(error / kappa)
    )
    return (torch.where(error < 0, 1 - tau, tau) * size).mean(dim=2).sum(dim=1)
