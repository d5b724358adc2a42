import math

import pytest
import torch
from torch import tensor

from rlref.maths import losses


def test_huber_by_hand():
    assert losses.huber(tensor([0.5, -1, -3])).tolist() == [0.125, 0.5, 2.5]


@pytest.mark.parametrize(
    ("atoms", "expected"),
    [
        ([-1.0, 0, 1], [0.2, 0.3, 0.5]),  # exactly on the support
        ([-0.5, 0.25, 0.5], [0.1, 0.575, 0.325]),
        ([-9.0, 7, 8], [0.2, 0, 0.8]),
    ],
)
def test_projection_by_hand(atoms, expected):
    projected = losses.project_onto(
        tensor([-1.0, 0, 1]), tensor([atoms]), tensor([[0.2, 0.3, 0.5]])
    )
    assert projected[0].tolist() == pytest.approx(expected)


def test_projection_keeps_mass_and_mean():
    generator = torch.Generator().manual_seed(0)
    support = torch.linspace(-10, 10, 51)
    probability = torch.rand(8, 51, generator=generator).softmax(dim=1)
    atoms = torch.rand(8, 1, generator=generator) + 0.8 * support
    projected = losses.project_onto(support, atoms, probability)
    torch.testing.assert_close(projected.sum(dim=1), torch.ones(8))
    torch.testing.assert_close(projected @ support, (probability * atoms).sum(dim=1))


def test_kl_by_hand():
    kl = losses.categorical_kl(tensor([[1.0, 0], [0.5, 0.5]]), torch.zeros(2, 2))
    assert kl.tolist() == pytest.approx([math.log(2), 0])


def test_quantile_loss_by_hand():
    # tau = 1/4 sees errors 0.5 and 3; tau = 3/4 sees -0.5 and 2.
    loss = losses.quantile_huber(tensor([[0.0, 1]]), tensor([[0.5, 3]]))
    assert loss.item() == (0.25 * 0.125 + 0.25 * 2.5) / 2 + (0.25 * 0.125 + 0.75 * 1.5) / 2
