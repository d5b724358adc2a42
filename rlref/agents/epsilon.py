"""Epsilon-greedy exploration, for any agent that acts on Q-values."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rlref.core import ILLEGAL, State
from rlref.errors import refuse_if
from rlref.maths.schedules import anneal
from rlref.settings.keys import Needs, Section, Shape, key
from rlref.settings.schema import Settings

_FALLS = Needs(
    "agent.epsilon.start above agent.epsilon.end",
    lambda s: s["agent.epsilon.start"] > s["agent.epsilon.end"],
)


@dataclass(frozen=True)
class EpsilonSettings(Section):
    start: float = key(1.0, "Chance of a random action at step 0.", low=0, high=1)
    end: float = key(0.05, "Its floor.", low=0, high=1)
    fraction: float | None = key(0.1, "Share of `total_steps` that the fall takes.", low=0, high=1)
    steps: int | None = key(
        None, "Steps that the fall takes, in place of `fraction`.", low=0, instead_of="fraction"
    )
    schedule: Shape = key("linear", "How epsilon falls.", change_needs=_FALLS)

    def at(self, step: int, total_steps: int) -> float:
        steps = self.steps if self.fraction is None else self.fraction * total_steps
        return anneal(self.start, self.end, step, steps or 0, self.schedule)

    def fitted(self, run: Settings, chosen: Collection[str]) -> Self:
        return (
            self if "agent.epsilon.end" in chosen else replace(self, end=min(self.end, self.start))
        )

    def check(self, run: Settings) -> None:
        refuse_if(
            self.end > self.start,
            f"agent.epsilon.end={self.end} must not exceed agent.epsilon.start={self.start}.",
        )
        refuse_if(
            self.schedule == "exponential" and self.end == 0 < self.start,
            "agent.epsilon.schedule=exponential never reaches 0: set agent.epsilon.end above 0.",
        )


def epsilon_greedy(q_values: np.ndarray, epsilon: float, rng: np.random.Generator) -> np.ndarray:
    """Each row of [N, A] tosses its own coin. An action valued `ILLEGAL` is never drawn."""
    action, explores = q_values.argmax(axis=1), rng.random(len(q_values)) < epsilon
    if not np.count_nonzero(explores):
        return action
    if (illegal := q_values <= ILLEGAL).any():
        drawn = np.where(illegal, -1, rng.random(q_values.shape)).argmax(axis=1)
        return np.where(explores, drawn, action)
    return np.where(explores, rng.integers(q_values.shape[1], size=len(action)), action)


class HeldActions:
    """Epsilon-greedy whose random actions each last 1 to `longest` steps (Dabney et al. 2021).

    Random actions that change at every step cancel each other out, and never gather speed.
    """

    def __init__(self, num_envs: int, longest: int) -> None:
        self._longest = longest
        self._action, self.steps_left = np.zeros((2, num_envs), np.int64)

    def choose(self, q_values: np.ndarray, epsilon: float, rng: np.random.Generator) -> np.ndarray:
        if self._longest == 1:
            return epsilon_greedy(q_values, epsilon, rng)
        envs, left = np.arange(len(q_values)), self.steps_left
        left[q_values[envs, self._action] <= ILLEGAL] = 0
        starts = (left == 0) & (rng.random(len(envs)) < epsilon)
        if count := np.count_nonzero(starts):
            self._action[starts] = epsilon_greedy(q_values[starts], 1, rng)
            left[starts] = rng.integers(1, self._longest, count, endpoint=True)
        holds = left > 0
        left -= holds
        return np.where(holds, self._action, q_values.argmax(axis=1))

    def state_dict(self) -> State:
        return {"held": np.stack([self._action, self.steps_left])} if self._longest > 1 else {}

    def load_state_dict(self, state: State) -> None:
        if self._longest > 1:
            self._action, self.steps_left = np.array(state["held"])
