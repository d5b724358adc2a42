import copy

import pytest
import torch
from torch import nn

from rlref.core import Batch
from rlref.learning.graph import CPU, Runtime
from rlref.learning.learner import Learner
from rlref.learning.objective import Loss, Objective
from rlref.maths import optimizers
from rlref.networks.layers import Linear, NoisyLinear
from rlref.settings.agent import AgentSettings


class Regression(Objective):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        # The names mislead: it is the layer that decides its rule.
        self.output_sigma, self.hidden = nn.Linear(5, 7), Linear(7, 1, gain=1).as_output()

    def forward(self, batch):
        guess = self.hidden(self.output_sigma(batch.x).tanh())
        return Loss((guess - 3 * batch.x[:, :1]).square().mean())


@pytest.mark.parametrize("max_grad_norm", [None, 0.5])
@pytest.mark.parametrize(
    ("name", "eps", "reference"),
    [
        ("adam", 1e-3, lambda p: torch.optim.Adam(p, 0.01, eps=1e-3)),
        ("sgd", 1e-3, lambda p: torch.optim.SGD(p, 0.01)),
        # The two place eps differently, so they agree only as it vanishes.
        ("rmsprop", 1e-30, lambda p: torch.optim.RMSprop(p, 0.01, 0.95, 1e-15, centered=True)),
    ],
)
def test_steps_match_torch_optim_under_a_falling_rate(name, eps, reference, max_grad_norm):
    ours = Regression()
    theirs = copy.deepcopy(ours)
    settings = AgentSettings(
        optimizer=name, optimizer_eps=eps, lr=0.01, lr_end_fraction=0, max_grad_norm=max_grad_norm
    )
    learner = Learner(ours, settings, 40, Runtime(torch.device("cpu")))
    optimizer = reference(theirs.parameters())
    for step, x in enumerate(torch.randn(30, 8, 5)):
        learner.step(Batch(x=x, step=step))
        optimizer.zero_grad()
        theirs(Batch(x=x)).total.backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), max_grad_norm or float("inf"))
        optimizer.param_groups[0]["lr"] = 0.01 * (1 - step / 40)
        optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "arguments", "reference"),
    [
        ("adam", {}, lambda groups: torch.optim.AdamW(groups, 0.01, eps=1e-5, weight_decay=0.5)),
        ("torch.optim:AdamW", {}, lambda groups: torch.optim.AdamW(groups, 0.01, weight_decay=0.5)),
        (
            "torch.optim:RAdam",
            {"betas": [0.5, 0.9]},
            lambda groups: torch.optim.RAdam(
                groups, 0.01, (0.5, 0.9), weight_decay=0.5, decoupled_weight_decay=True
            ),
        ),
    ],
)
def test_groups_and_decay_match_torch_optim_under_a_falling_rate(name, arguments, reference):
    def groups(model):
        own = {"params": list(model.hidden.parameters()), "lr": 0.03, "weight_decay": 0}
        return [{"params": list(model.output_sigma.parameters())}, own]

    ours = Regression()
    theirs, ours.unused = copy.deepcopy(ours), nn.Parameter(torch.ones(()))
    options = {"optimizer": name, "optimizer_kwargs": arguments, "max_grad_norm": None}
    settings = AgentSettings(lr=0.01, lr_end_fraction=0, weight_decay=0.5, **options)
    learner = Learner(ours, settings, 40, Runtime(CPU), groups(ours))
    optimizer, losses = reference(groups(theirs)), []
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / 40)
    for step, x in enumerate(torch.randn(30, 8, 5)):
        learner.step(Batch(x=x, step=step))
        optimizer.zero_grad()
        losses.append(theirs(Batch(x=x)).total)
        losses[-1].backward()
        optimizer.step()
        schedule.step()
    expected = theirs.state_dict() | {"unused": torch.ones(())}
    torch.testing.assert_close(dict(ours.state_dict()), dict(expected), atol=2e-5, rtol=1e-4)
    assert learner.metrics()["train/loss"] == pytest.approx(sum(losses).item() / 30, rel=1e-4)


def test_rmsprop_adds_eps_inside_the_root():
    step = optimizers.centred_rmsprop(torch.tensor(2.0), torch.zeros(2), eps=0.81)
    assert step.item() == pytest.approx(2 / (0.2 - 0.01 + 0.81) ** 0.5)


@pytest.mark.parametrize("shape", [(8, 20), (20, 8)])
def test_muon_matches_torchs(shape):
    torch.manual_seed(0)
    weight, mean = nn.Parameter(torch.zeros(shape)), torch.zeros(shape)
    reference = torch.optim.Muon(
        [weight], 1, weight_decay=0, momentum=0.9, adjust_lr_fn="match_rms_adamw"
    )
    for grad in torch.randn(5, *shape):
        before, weight.grad = weight.detach().clone(), grad.clone()
        reference.step()
        # torch iterates in bfloat16.
        torch.testing.assert_close(optimizers.muon(grad, mean), before - weight, atol=0.03, rtol=0)


def test_muon_leaves_biases_and_outputs_to_adam():
    moved = {}
    for name in ("adam", "muon"):
        model = Regression()
        Learner(model, AgentSettings(optimizer=name), 1, Runtime(torch.device("cpu"))).step(
            Batch(x=torch.randn(8, 5), step=0)
        )
        moved[name] = model.state_dict()
    differing = [key for key in moved["adam"] if not moved["adam"][key].equal(moved["muon"][key])]
    assert differing == ["output_sigma.weight"]


@pytest.mark.parametrize(("optimizer", "expected"), [("adam", 0.01), ("muon", 0.001)])
def test_beside_muon_noise_scales_move_at_a_tenth_of_the_rate(optimizer, expected):
    class Noise(Objective):
        def __init__(self):
            super().__init__()
            self.layer = NoisyLinear(2, 2, gain=1, factorized=False, sigma=1.0)

        def forward(self, batch):
            return Loss(-self.layer.weight_sigma.sum())

    model, settings = Noise(), AgentSettings(optimizer=optimizer, lr=0.01)
    Learner(model, settings, 1, Runtime(torch.device("cpu"))).step(Batch(step=0))
    moved = model.layer.weight_sigma.flatten() - 1
    assert moved.tolist() == pytest.approx([expected] * 4, rel=1e-3)


def test_a_resume_keeps_each_weights_saved_rule():
    def learner(optimizer):
        return Learner(Regression(), AgentSettings(optimizer=optimizer), 9, Runtime(CPU))

    saved, resumed, batch = learner("adam"), learner("muon"), Batch(x=torch.randn(8, 5), step=0)
    saved.step(batch)
    resumed.load_state_dict(copy.deepcopy(saved.state_dict()))
    saved.step(batch), resumed.step(batch)
    torch.testing.assert_close(resumed.objective.state_dict(), saved.objective.state_dict())
