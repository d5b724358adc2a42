"""Changing a network's reward scale or atoms, while its Q-values stay as they are."""

import torch
from torch import Tensor, nn

from rlref.agents.dqn.network import QBody
from rlref.maths.losses import categorical_kl, project_onto

REFIT_ITERATIONS = 200


@torch.no_grad()
def shrink_outputs(body: QBody, factor: float) -> None:
    """For a reward scale that grows by this factor, as in PopArt (van Hasselt et al. 2016)."""
    for weight in body.outputs.parameters():
        weight.div_(factor)


def refit_outputs(body: QBody, inputs: Tensor, old_atoms: Tensor, atoms: Tensor) -> None:
    """Merged atoms have no linear logits, so the output layers are fitted on these inputs."""
    with torch.no_grad():
        chances = body(inputs, None).softmax(dim=2).flatten(0, 1)
        wanted = project_onto(atoms, old_atoms.expand_as(chances), chances)  # which keeps the mean
    layers = {f"outputs.{name}": x for name, x in body.outputs.named_parameters()}
    fitted: dict[str, Tensor] = {
        name: nn.Parameter(torch.zeros_like(x)) for name, x in layers.items() if "sigma" not in name
    }
    optimizer = torch.optim.LBFGS(
        fitted.values(), max_iter=REFIT_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        logits = torch.func.functional_call(body, fitted, (inputs, None)).flatten(0, 1)
        q_error = (logits.softmax(dim=1) - wanted) @ atoms / (old_atoms[-1] - old_atoms[0])
        total = categorical_kl(wanted, logits).mean() + q_error.square().mean().log1p()
        optimizer.zero_grad()
        total.backward(inputs=list(fitted.values()))
        return total

    optimizer.step(loss)
    for name, weight in fitted.items():
        layers[name].detach().copy_(weight.detach())
