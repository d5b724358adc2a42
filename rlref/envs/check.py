"""Finding what is wrong with an env before hours are spent on it."""

import inspect
from collections.abc import Iterator
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from rlref.envs.make import EnvMaker
from rlref.envs.wrappers import Env
from rlref.errors import RlrefError
from rlref.maths.seeds import generator
from rlref.spaces import Actions, Observations

STEP_FORM = "step(action) must return (obs, reward, terminated, truncated, info)"
RESET_FORM = "Define reset(self, *, seed=None, options=None), and return (obs, info)."
_COMPARED_STEPS = 50


class Finding(NamedTuple):
    message: str
    fatal: bool = False


class Budget(NamedTuple):
    steps: int
    seconds: float


THOROUGH = Budget(steps=10_000, seconds=20)
QUICK = Budget(steps=2000, seconds=1)
MINIMAL = Budget(steps=1, seconds=0)  # for an env that is slow, or acts on the world


def check_env(maker: EnvMaker, budget: Budget) -> list[Finding]:
    """Plays at random on envs of its own. Raises if the env's interface rules training out."""
    env = maker.make_bare()
    try:
        _check_interface(env)
        findings = list(_check_play(env, maker, budget))
    finally:
        env.close()
    if budget != MINIMAL:
        findings += _check_repeatability(maker, budget)
    return findings


def _check_interface(env: Env) -> None:
    # On the innermost env first: Gymnasium's wrappers would trip over these with a worse message.
    inner = env.unwrapped
    inner.action_space.seed(0)
    try:
        inspect.signature(inner.reset).bind(seed=0, options=None)
    except TypeError:
        raise RlrefError(f"The env's reset does not take seed and options. {RESET_FORM}") from None
    try:
        inspect.signature(inner.step).bind(0)
    except TypeError:
        raise RlrefError(f"The env's step must take the action alone; {STEP_FORM}.") from None
    first: Any = inner.reset(seed=0)
    if not (isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], dict)):
        raise RlrefError(f"The env's reset does not return (obs, info). {RESET_FORM}")
    step: Any = inner.step(inner.action_space.sample())
    if not isinstance(step, tuple | list) or len(step) != 5:
        count = len(step) if isinstance(step, tuple | list) else 1
        raise RlrefError(
            f"The env's step returns {count} values, but {STEP_FORM}. Split the old `done`: "
            "terminated when the task itself ends, truncated when a time limit cuts it."
        )
    for name, value in zip(("reward", "terminated", "truncated"), step[1:4], strict=True):
        if np.ndim(value) != 0 or np.asarray(value).dtype.kind not in "biuf":
            raise RlrefError(f"The env's {name} is {value!r}, but must be one number or bool.")
    if not isinstance(step[4], dict):
        raise RlrefError(f"The env's info is {step[4]!r}, but must be a dict; {{}} will do.")


def _random_action(actions: Actions, rng: np.random.Generator) -> Any:
    action = actions.decode(actions.random(rng, 1))[0]
    return action if actions.shape else int(action)


def _play(env: Env, seed: int) -> Iterator[tuple[Any, float, bool]]:
    """Endless (observation, reward, episode ended), resets included, under fixed random actions."""
    actions, rng = Actions(env.action_space), generator(0, "check")
    yield env.reset(seed=seed)[0], 0.0, False
    while True:
        obs, reward, terminated, truncated, _ = env.step(_random_action(actions, rng))
        yield obs, float(reward), terminated or truncated
        if terminated or truncated:
            yield env.reset()[0], 0.0, False


def _check_play(env: Env, maker: EnvMaker, budget: Budget) -> Iterator[Finding]:
    observations, deadline = Observations(env.observation_space), monotonic() + budget.seconds
    ended = False
    found: dict[str, Finding] = {}
    for step, (obs, reward, ending) in enumerate(_play(env, seed=0)):
        ended |= ending
        for field, problem, non_finite in _problems(observations, obs, reward):
            # A value that turns bad only later stops training then, with its env and step.
            fatal = non_finite and (budget == THOROUGH or step <= 1)
            found.setdefault(field, Finding(f"At step {step}, {problem}", fatal))
        if step >= budget.steps or (step and monotonic() > deadline):
            break
    yield from found.values()
    limited = maker.settings.max_episode_steps or (env.spec and env.spec.max_episode_steps)
    if not (ended or limited or maker.settings.game or step < 1000):
        yield Finding(
            f"No episode ended in {step:,} random steps. Training works, but logs no returns until "
            "one does. Set env.max_episode_steps to give it a time limit."
        )


def _problems(
    observations: Observations, obs: Any, reward: float
) -> Iterator[tuple[str, str, bool]]:
    stops = "Training stops at a non-finite value: look for a division by zero or an overflow."
    if not np.isfinite(reward):
        yield "reward", f"the reward is {reward}. {stops}", True
    for leaf in observations.leaves:
        try:
            value = np.asarray(leaf.pick(obs), np.float64)
        except (KeyError, IndexError, TypeError, ValueError):
            value = None
        if value is None or value.shape != leaf.space.shape:
            got = "is missing or not numeric" if value is None else f"has shape {value.shape}"
            raise RlrefError(
                f"The observation {leaf.name} {got}, but its space is {leaf.space}. "
                "Make observation_space describe what reset and step return."
            )
        if not np.isfinite(value).all():
            bad = value[~np.isfinite(value)][0]
            yield f"{leaf.name} finite", f"the observation {leaf.name} holds {bad}. {stops}", True
        elif not _within(leaf.space, value):
            problem = (
                f"the observation {leaf.name} ({value.min():g} to {value.max():g}) lies outside its "
                f"space {leaf.space}. Correct the space's bounds and dtype, or clip the values."
            )
            yield leaf.name, problem, False


def _within(space: Any, value: np.ndarray) -> bool:
    cast = value.astype(space.dtype)
    return (space.dtype.kind == "f" or bool((cast == value).all())) and space.contains(cast)


def _check_repeatability(maker: EnvMaker, budget: Budget) -> Iterator[Finding]:
    first, second = maker.make_bare(), maker.make_bare()
    try:
        reference = _trace(first, _COMPARED_STEPS, budget.seconds)
        steps = len(reference) - 1
        if _trace(second, steps) != reference:
            yield Finding(
                "The env ignores its seed: two new envs, given the same seed and actions, differ. "
                "Call super().reset(seed=seed), and draw all randomness from self.np_random. "
                "Until then, runs can be neither repeated nor resumed exactly."
            )
        elif _trace(first, steps) != reference:
            yield Finding(
                "State survives a reset: the same seed and actions give another episode the second "
                "time. Set every attribute that step changes in reset, not only in __init__. "
                "Until then, a resume may not be exact."
            )
    finally:
        first.close()
        second.close()


def _trace(env: Env, steps: int, seconds: float = np.inf) -> list[tuple[bytes, str]]:
    observations, deadline, trace = Observations(env.observation_space), monotonic() + seconds, []
    for obs, reward, _ in _play(env, seed=1):
        trace.append((observations.pack_each([obs]).tobytes(), repr(reward)))
        if len(trace) > steps or monotonic() > deadline:
            break
    return trace
