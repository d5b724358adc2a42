"""Behaviour cloning, by the agent's own `imitation_loss`. A held-out part decides when to stop."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch

from rlref.agents.agent import Agent
from rlref.core import Batch
from rlref.demos.store import Demonstrations
from rlref.errors import refuse_if
from rlref.learning.graph import diverged
from rlref.learning.learner import Learner
from rlref.learning.objective import Loss, Objective
from rlref.maths.seeds import generator
from rlref.networks.weights import load_weights, weights_of
from rlref.settings.agent import AgentSettings

RATES = (3e-3, 1e-4)
"""Adam's at first and at last, for vectors. Images take a third of them."""
RATE_CUTS, PATIENCE = 3, 5
"""The rate falls whenever this many looks at the held-out part in a row have shown no gain."""
LEAST_GAIN = 0.002
"""Of all that has been gained. A rule without noise can be fitted ever more closely."""
MAX_HELD_OUT_STEPS, MAX_STATISTICS_STEPS = 5000, 100_000


class Examples:
    """Some stretches of the demonstrations, one after the other."""

    def __init__(self, demos: Demonstrations, stretches: list[np.ndarray], agent: AgentSettings):
        self._demos, self._state_size = demos, agent.state_size
        self._rows, lengths = np.concatenate(stretches), [len(x) for x in stretches]
        self._starts = np.cumsum(lengths) - lengths
        self._restarts = np.isin(np.arange(len(self._rows)), self._starts)
        self._span = max(lengths) if agent.state_size else 1  # steps that are learnt in one piece

    def __len__(self) -> int:
        return len(self._rows)

    def draw(self, rng: np.random.Generator, size: int) -> Batch:
        """A recurrent policy's sequences begin where a stretch does, with a clear state."""
        if not self._state_size:
            return self._batch(rng.integers(len(self), size=(size, 1)))
        firsts = rng.choice(self._starts, max(1, size // self._span))
        return self._batch((firsts[:, None] + np.arange(self._span)) % len(self))

    def each(self, size: int) -> Iterator[Batch]:
        """All of them once, in batches of about this size."""
        cuts = self._starts[np.diff(self._starts // size, prepend=0) > 0]
        for places in np.split(np.arange(len(self)), cuts):
            yield self._batch(places[None])

    def _batch(self, sequences: np.ndarray) -> Batch:
        rows = self._rows[sequences.ravel()]
        batch = Batch(obs=self._demos.obs(rows), action=self._demos.action[rows])
        if self._state_size:
            batch.state = np.zeros((len(sequences), self._state_size), np.float32)
            batch.restarts = self._restarts[sequences.ravel()]
        return batch


def stretches_of(demos: Demonstrations, agent: AgentSettings) -> list[np.ndarray]:
    """Each fits a batch, and there are at least ten. A recurrent policy's begin with episodes."""
    longest = min(agent.batch_size, max(1, len(demos) // 10))
    starts = np.flatnonzero(demos.reset[:-1] & bool(agent.state_size)) + 1
    episodes = np.split(np.arange(len(demos)), starts)
    return [rows[at : at + longest] for rows in episodes for at in range(0, len(rows), longest)]


def loss_of(agent: Agent, batch: Batch) -> torch.Tensor:
    loss = agent.imitation_loss(batch)
    refuse_if(
        not isinstance(loss, torch.Tensor) or loss.shape not in ((), batch.obs.shape[:1]),
        "imitation_loss must return a tensor with one number for each row of the batch.",
    )
    return loss.mean()


class _Imitation(Objective):
    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.parts, self._agent = agent.objective, agent  # the loss may use any of its modules

    def forward(self, batch: Batch) -> Loss:
        return Loss(loss_of(self._agent, batch))

    @torch.no_grad()
    def mean_over(self, examples: Examples) -> float:
        agent, total = self._agent, 0.0
        for batch in examples.each(agent.settings.batch_size):
            tensors = Batch(**{name: agent.runtime.tensor(x) for name, x in vars(batch).items()})
            total += float(loss_of(agent, tensors)) * len(batch.obs) / len(examples)
        if not math.isfinite(total):
            raise diverged(f"The imitation loss is {total}")
        return total


def imitate(agent: Agent, demos: Demonstrations, checkin: Callable[[], None]) -> dict[str, float]:
    """Leaves the weights that did best on the held-out part. `checkin` may raise, to stop it."""
    run, rng = agent.run, generator(agent.run.seed, "imitation")
    if run.init_from is None:  # whose weights come with statistics of their own
        _take_statistics(agent, demos)
    stretches = stretches_of(demos, run.agent)
    stretches = [stretches[index] for index in rng.permutation(len(stretches))]
    wanted = min(run.demos.held_out * len(demos), MAX_HELD_OUT_STEPS)
    count = 1 + int(np.searchsorted(np.cumsum([len(x) for x in stretches[:-2]]), wanted))
    held_out, taught = (
        Examples(demos, x, run.agent) for x in (stretches[:count], stretches[count:])
    )

    first, last = RATES
    settings = AgentSettings(
        lr=first / 3 if agent.network.observations.dtype == np.uint8 else first,
        lr_end_fraction=last / first,
        lr_schedule="exponential",
        weight_decay=run.demos.weight_decay,
    )
    objective = _Imitation(agent)
    learner = Learner(objective, settings, RATE_CUTS, replace(agent.runtime, compile=False))
    between_looks = min(max(len(taught) // run.agent.batch_size, 100), 1000)
    at_first = least = objective.mean_over(held_out)
    best, cuts, idle_looks, row = _copy_of(objective), 0, 0, {}
    while cuts <= RATE_CUTS and learner.updates < run.demos.max_updates:
        for _ in range(min(between_looks, run.demos.max_updates - learner.updates)):
            checkin()
            batch = taught.draw(rng, run.agent.batch_size)
            batch.step = cuts  # the rate's schedule goes by this
            learner.step(batch)
        loss, metrics = objective.mean_over(held_out), learner.metrics()
        idle_looks = 0 if least - loss > LEAST_GAIN * (at_first - loss) else idle_looks + 1
        if loss < least:
            least, best = loss, _copy_of(objective)
            row = {"demos/train_loss": metrics["train/loss"]}
        if idle_looks == PATIENCE:
            cuts, idle_looks = cuts + 1, 0
    load_weights(objective, best)
    agent.sync_target()
    return row | {"demos/held_out_loss": least, "demos/updates": learner.updates}


def _copy_of(objective: Objective) -> dict[str, np.ndarray]:
    return {name: array.copy() for name, array in weights_of(objective).items()}


def _take_statistics(agent: Agent, demos: Demonstrations) -> None:
    """The inputs' scales, and a start for that of the returns."""
    rows = np.arange(0, len(demos), 1 + len(demos) // MAX_STATISTICS_STEPS)
    for some in np.array_split(rows, 1 + len(rows) // 256):
        agent.network.inputs.update(demos.obs(some))
    if len(rows := demos.rewarded[:MAX_STATISTICS_STEPS]):
        alone = type(agent.return_statistics)(1, agent.settings.gamma)
        alone.add(*(x[rows, None] for x in (demos.reward, demos.terminated, demos.truncated)))
        agent.return_statistics.totals = alone.totals
