"""The gradient step that all agents share: loss, gradient, clipping, optimiser."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from rlref.core import Batch, State
from rlref.errors import RlrefError, refuse_if
from rlref.learning.graph import Graph, Runtime, diverged
from rlref.learning.objective import Loss, Objective, has_foreign_parts
from rlref.learning.parameters import Group, TorchOptimizer, trained_weights
from rlref.learning.precision import hidden_layers_in_bf16
from rlref.maths import optimizers
from rlref.maths.schedules import anneal
from rlref.networks.weights import load_weights, weights_of
from rlref.plugins import is_import_path
from rlref.settings.agent import AgentSettings

MAX_METRICS = 32
_MOMENTS = {"adam": ("mean", "square"), "rmsprop": ("mean", "square"), "muon": ("mean",)}


class _Tensors(nn.Module):
    """All that a gradient step reads or changes, its batch aside. The moments are added to it.

    It holds no Python number that changes, so the same code runs eagerly, compiled or captured.
    """

    def __init__(self, objective: Objective, lr: float, weights: int) -> None:
        super().__init__()
        self.objective = objective
        self.lr = nn.Buffer(torch.tensor(lr))
        self.count = nn.Buffer(torch.tensor(0))
        self.born = nn.Buffer(torch.zeros(weights).long())  # the count at each weight's last reset
        self.totals = nn.Buffer(torch.zeros(MAX_METRICS))  # since the last log row


class Learner:
    def __init__(
        self,
        objective: Objective,
        settings: AgentSettings,
        total_steps: int,
        runtime: Runtime,
        groups: Iterable[Group] = (),
    ) -> None:
        self.objective, self._settings = objective.eval().to(runtime.device), settings
        self._total_steps, self._runtime = total_steps, runtime
        self._has_modes = has_foreign_parts(objective)  # switching is slow, and rlref's have none
        self._weights = trained_weights(objective, settings, list(groups))
        self._tensors = _Tensors(objective, settings.lr, len(self._weights)).to(runtime.device)
        self._moments: list[list[Tensor]] = []
        self._use_rules([])
        self._torch_optimizer = None
        if is_import_path(settings.optimizer):
            self._torch_optimizer = TorchOptimizer(settings, self._weights)
        self.graph = Graph(self._tensors, self._descend, runtime, "the update")
        self._lr, self._latest = settings.lr, torch.empty(0)
        self._names: list[str] = []  # of the metrics; known once the objective has run
        self._used: list[int] = []  # the weights that the loss depends on
        self._checked = False
        self.updates = self._updates_logged = 0
        self._places = self._current_places()

    def step(self, batch: Batch) -> None:
        """One update, at the rate that `batch.step` has. It sets `batch.priorities`, if any."""
        settings = self._settings
        end = settings.lr * settings.lr_end_fraction
        lr = anneal(settings.lr, end, batch.step, self._total_steps, settings.lr_schedule)
        if lr != self._lr:
            self._lr = lr
            self._tensors.lr.fill_(lr)
        self.updates += 1
        if self._has_modes:
            self._runtime.seed_torch("layers", self.updates)
        if self._torch_optimizer is None:
            self._latest, *priorities = self.graph(batch)
        else:
            self._latest, *priorities = self._step_with_torch(self._torch_optimizer, batch)
        if priorities:
            [batch.priorities] = priorities

    def _descend(self, batch: Batch) -> Sequence[Tensor]:
        """Returns the metrics, and any priorities. For a torch optimiser, the gradients follow."""
        tensors, eps = self._tensors, self._settings.optimizer_eps
        if self._has_modes and hasattr(batch, "pick_all"):
            batch.pick_all()
        with self._training():
            loss = self.objective(batch)
        if not self._checked:
            self._check(loss)
        weights = [each.weight for each in self._weights]
        found = torch.autograd.grad(loss.total, weights, allow_unused=True)
        grads = {index: grad for index, grad in enumerate(found) if grad is not None}
        norm = torch.stack([grad.square().sum() for grad in grads.values()]).sum().sqrt()
        if (limit := self._settings.max_grad_norm) is not None:
            # Stacked, so that the compiler works it out once and not for each weight.
            shrink, norm = torch.stack([(limit / (norm + 1e-6)).clamp(max=1), norm])
            grads = {index: grad * shrink for index, grad in grads.items()}
        metrics = torch.stack([loss.total, norm, *loss.metrics.values()])
        outputs = (
            [metrics] if loss.priorities is None else [metrics, loss.priorities.detach().float()]
        )
        if self._torch_optimizer is not None:
            self._used = list(grads)
            return *outputs, *grads.values()

        tensors.totals[: len(metrics)].add_(metrics)
        debias = optimizers.adam_debias(tensors.count.add_(1) - tensors.born)
        for index, grad in grads.items():
            (weight, rule, rate, decay, _), moments = self._weights[index], self._moments[index]
            if rule == "adam":
                grad = optimizers.adam(grad, moments, (debias[0][index], debias[1][index]), eps)
            elif rule == "rmsprop":
                grad = optimizers.centred_rmsprop(grad, moments, eps)
            elif rule == "muon":
                grad = optimizers.muon(grad, moments[0])
            weight.sub_(tensors.lr * rate * (grad + decay * weight if decay else grad))
        return outputs

    @contextmanager
    def _training(self) -> Iterator[None]:
        precision: Any = nullcontext()
        if self._runtime.bf16:
            precision = hidden_layers_in_bf16(self.objective, self._runtime.device)
        try:
            if self._has_modes:
                self.objective.train()
            with torch.enable_grad(), precision:
                yield
        finally:
            if self._has_modes:
                self.objective.eval()

    def _check(self, loss: Loss) -> None:
        refuse_if(
            not isinstance(loss, Loss) or loss.total.dim() > 0 or not loss.total.requires_grad,
            "An objective's forward must return rlref.Loss, whose total is one number with a "
            "gradient.",
        )
        refuse_if(
            len(loss.metrics) > MAX_METRICS - 2 or any(x.dim() for x in loss.metrics.values()),
            f"An objective may log up to {MAX_METRICS - 2} metrics, each a tensor of one number.",
        )
        self._names, self._checked = ["loss", "grad_norm", *loss.metrics], True

    def _step_with_torch(self, optimizer: TorchOptimizer, batch: Batch) -> list[Tensor]:
        """The graph gives the gradients, and the optimiser's own step runs eagerly."""
        first: list[Tensor] = []  # L-BFGS asks several times

        def gradients() -> Tensor:
            outputs = list(self.graph(batch))
            for index in reversed(self._used):
                self._weights[index].weight.grad = outputs.pop().clone()
            if not first:
                first.extend(output.clone() for output in outputs)
            return outputs[0][0].clone()

        optimizer.step(self._lr, gradients)
        self._tensors.totals[: len(first[0])].add_(first[0])
        return first

    def _use_rules(self, rules: Sequence[str]) -> None:
        """Gives the first weights these rules, and every weight the moments of its own."""
        for index, rule in enumerate(rules[: len(self._weights)]):
            self._weights[index] = self._weights[index]._replace(rule=rule)
        self._moments.clear()
        for index, each in enumerate(self._weights):
            names = [f"{moment}_{index}" for moment in _MOMENTS.get(each.rule, ())]
            for name in names:
                if not hasattr(self._tensors, name):
                    self._tensors.register_buffer(name, torch.zeros_like(each.weight))
            self._moments.append([self._tensors.get_buffer(name) for name in names])

    def forget(self, weights: Iterable[Tensor]) -> None:
        """Empties the optimiser's memory of these weights, in place."""
        forgotten = set(weights)
        for index, each in enumerate(self._weights):
            if each.weight in forgotten:
                self._tensors.born[index].copy_(self._tensors.count)
                for moment in self._moments[index]:
                    moment.zero_()
                if self._torch_optimizer is not None:
                    self._torch_optimizer.optimizer.state.pop(each.weight, None)

    def _current_places(self) -> dict[str, tuple[int, int]]:
        """Where the tensors lie that the optimiser, or a compiled or captured graph, holds."""
        tensors: dict[str, Tensor] = dict(self.objective.named_parameters())
        if self._runtime.capture or self.graph.compiles:
            tensors |= self.objective.named_buffers()
        else:
            tensors = {name: weight for name, weight in tensors.items() if weight.requires_grad}
        return {name: (x.data_ptr(), x.requires_grad) for name, x in tensors.items()}

    def require_same_tensors(self) -> None:
        for name, _ in sorted(self._current_places().items() ^ self._places.items()):
            raise RlrefError(
                f"{name} was added, replaced or thawed during the run, and would not be learnt or "
                "seen. Make it in __init__, and change it in place: by copy_, mul_ or fill_ under "
                "torch.no_grad(), or by reinitialize."
            )

    def latest(self, metric: str) -> Tensor | None:
        """One of the objective's metrics at the last update, if it has that one."""
        return self._latest[self._names.index(metric)].clone() if metric in self._names else None

    def metrics(self) -> dict[str, float]:
        """The means since the last call."""
        row = {"train/updates": self.updates, "train/lr": self._lr}
        if (count := self.updates - self._updates_logged) and self._names:
            totals = zip(self._names, self._tensors.totals.cpu().tolist(), strict=False)
            row |= {f"train/{name}": total / count for name, total in totals}
            if not math.isfinite(row["train/loss"]):
                raise diverged(f"The loss is {row['train/loss']}")
            self._tensors.totals.zero_()
            self._updates_logged = self.updates
        return row

    def state_dict(self) -> State:
        state = {
            "tensors": weights_of(self._tensors),
            "partial": False,  # if true, the tensors that it lacks stay as they were made
            "rules": [each.rule for each in self._weights],
            "counters": [self.updates, self._updates_logged],
            "lr": self._lr,
            "metrics": self._names,
        }
        if self._torch_optimizer is not None:
            state["optimizer"] = self._torch_optimizer.optimizer.state_dict()
        return state

    def load_state_dict(self, state: State) -> None:
        self._use_rules(state["rules"])
        beneath = weights_of(self._tensors) if state["partial"] else {}
        load_weights(self._tensors, beneath | state["tensors"])
        (self.updates, self._updates_logged), self._lr = state["counters"], state["lr"]
        self._names = state["metrics"]
        if self._torch_optimizer is not None:
            self._torch_optimizer.optimizer.load_state_dict(state["optimizer"])
