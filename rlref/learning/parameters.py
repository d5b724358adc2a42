"""Which weights are trained, and by what rule, rate and decay."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rlref.errors import RlrefError, refuse_if
from rlref.networks.layers import NoisyLinear
from rlref.plugins import import_subclass, is_import_path
from rlref.settings.agent import AgentSettings

Group = Mapping[str, Any]
"""As in torch.optim: `params`, and optionally an `lr` and a `weight_decay` for them."""

NOISE_RATE_UNDER_MUON = 0.1
"""At the rates that suit Muon, Adam's random walk alone would grow the noise scales tenfold."""


class Trained(NamedTuple):
    weight: nn.Parameter
    rule: str
    rate: float  # its share of agent.lr, so that it follows the same schedule
    decay: float
    options: dict[str, Any]  # the rest of its group, for a torch optimiser


def trained_weights(
    objective: nn.Module, settings: AgentSettings, groups: list[Group]
) -> list[Trained]:
    """A weight takes the last group that lists it; in none, it takes the agent's settings."""
    layers = {weight: layer for layer in objective.modules() for weight in layer.parameters(False)}
    chosen: dict[Tensor, Group] = {}
    for group in groups:
        refuse_if(
            not isinstance(group, Mapping) or "params" not in group,
            'parameter_groups must return a list such as [{"params": ..., "lr": 1e-3}].',
        )
        for weight in [group["params"]] if isinstance(group["params"], Tensor) else group["params"]:
            refuse_if(
                weight not in layers,
                "parameter_groups lists a tensor that is no parameter of the agent or of its "
                "objective, so it could not be saved. Make it an attribute of one of them.",
            )
            chosen[weight] = group
    trained = []
    for weight in (weight for weight in objective.parameters() if weight.requires_grad):
        options = {name: x for name, x in chosen.get(weight, {}).items() if name != "params"}
        lr = options.pop("lr", settings.lr)
        decay = options.pop("weight_decay", settings.weight_decay)
        refuse_if(min(lr, decay) < 0, "A parameter group's lr and weight_decay must be 0 or more.")
        refuse_if(
            options and not is_import_path(settings.optimizer),
            f"A parameter group has {', '.join(options)}, but agent.optimizer={settings.optimizer} "
            "takes only params, lr and weight_decay.",
        )
        rule, rate = settings.optimizer, 1.0
        if rule == "muon":
            rule, rate = _rule_under_muon(layers[weight], weight)
        trained.append(Trained(weight, rule, rate * (lr / settings.lr), decay, options))
    return trained


def _rule_under_muon(layer: nn.Module, weight: Tensor) -> tuple[str, float]:
    """Muon takes the hidden matrices. The layer decides that, and never a name."""
    if isinstance(layer, NoisyLinear) and weight is not layer.weight and weight is not layer.bias:
        return "adam", NOISE_RATE_UNDER_MUON
    at_an_end = getattr(layer, "is_output", False) or isinstance(layer, nn.Embedding)
    return "adam" if weight.dim() < 2 or at_an_end else "muon", 1.0


class TorchOptimizer:
    """A `torch.optim.Optimizer` under the agent's schedule and decay."""

    def __init__(self, settings: AgentSettings, weights: list[Trained]) -> None:
        kind = import_subclass(settings.optimizer, torch.optim.Optimizer, "agent.optimizer")
        arguments = {"lr": settings.lr, **settings.optimizer_kwargs}
        if "weight_decay" in inspect.signature(kind).parameters:
            arguments.setdefault("weight_decay", 0.0)  # AdamW's own would come on top of ours
        groups: dict[str, dict[str, Any]] = {}
        for weight, _, rate, _, options in weights:
            group = {"params": [], "rate": rate, **options}
            groups.setdefault(repr(group), group)["params"].append(weight)
        try:
            self.optimizer = kind(list(groups.values()), **arguments)
        except (TypeError, ValueError) as error:
            raise RlrefError(
                f"agent.optimizer={settings.optimizer} does not take this agent's weights, or "
                f"agent.optimizer_kwargs={settings.optimizer_kwargs}: {error}"
            ) from None
        self._decaying = [each for each in weights if each.decay]

    def step(self, lr: float, gradients: Callable[[], Tensor]) -> None:
        """`gradients` sets each weight's `grad`, and returns the loss."""
        for group in self.optimizer.param_groups:
            group["lr"] = lr * group["rate"]
        starts = [each.weight.detach().clone() for each in self._decaying]
        self.optimizer.step(gradients)
        for (weight, _, rate, decay, _), start in zip(self._decaying, starts, strict=True):
            if weight.grad is not None:
                weight.detach().sub_(start, alpha=lr * rate * decay)
        self.optimizer.zero_grad()
