"""What an env must offer, and the message for each way of falling short.

It is a new `gymnasium.Env` with both spaces, which stay as its first reset leaves them.
`reset(seed, options)` returns (obs, info), and `step(action)` returns (obs, reward, terminated,
truncated, info): an observation of its space's shape, one number for each of the next three, and a
dict. If it has an action mask, every state has one. A `VectorEnv` gives N of each, and declares or
shows when it restarts an env; `foreign.py` brings those of other libraries to that form.

The check before a run holds every result against this. A run does so only once one has failed.
"""

import inspect
import traceback
from typing import Any

import gymnasium as gym
import numpy as np

from rlref.errors import RlrefError
from rlref.spaces import MASK_KEY, Leaf, Observations

STEP_FORM = "step(action) must return (obs, reward, terminated, truncated, info)"
RESET_FORM = "Define reset(self, *, seed=None, options=None), and return (obs, info)."


class BrokenContract(RlrefError):
    def __init__(self, message: str, env: int = 0) -> None:
        super().__init__(message)
        self.env = env  # which of its simulator's envs

    def at(self, place: str) -> RlrefError:
        return RlrefError(f"In {place}: {self}")


def check_class(kind: type) -> None:
    if issubclass(kind, gym.Env | gym.vector.VectorEnv):
        return
    remedy = "A factory must return one new env, as gym.make does, or a new vector env."
    if callable(getattr(kind, "observation_space", None)):  # PettingZoo has one for each agent
        remedy = (
            "To train one policy for all the agents of a PettingZoo env, return "
            "supersuit.concat_vec_envs_v1(supersuit.pettingzoo_env_to_vec_env_v1(parallel_env), "
            '8, base_class="gymnasium") from a factory.'
        )
    elif hasattr(kind, "step"):
        remedy = f"Port it: reset(seed, options) must return (obs, info), and {STEP_FORM}."
    raise RlrefError(f"{kind.__name__} does not subclass gymnasium.Env. {remedy}")


def check_kind(env: Any, batched: bool | str) -> None:
    if not isinstance(env, gym.vector.VectorEnv):
        if batched is True:
            raise RlrefError(
                f"A vector env is needed (env.batched=true), and a {type(env).__name__} was "
                "made. Name a VectorEnv, a function that returns one, or an id that has one."
            )
    elif batched is False:
        raise RlrefError("This run has single envs (env.batched=false), but a vector env was made.")
    elif getattr(env.unwrapped, "closed", False):
        raise RlrefError(
            "The factory returns the same vector env every time, and rlref needs several. Make "
            'it inside the factory: env_factory=lambda: gym.make_vec("CartPole-v1", 256).'
        )


def _space_names(env: Any) -> tuple[str, str]:
    prefix = "single_" if isinstance(env, gym.vector.VectorEnv) else ""
    return f"{prefix}observation_space", f"{prefix}action_space"


def spaces_of(env: Any) -> tuple[Any, ...]:
    """The observation space and the action space; a vector env's are those of one of its envs."""
    return tuple(getattr(env, name, None) for name in _space_names(env))


def changed_space(before: tuple[Any, ...], now: tuple[Any, ...]) -> str | None:
    """In words, if one policy cannot play both. The bounds of an observation do not matter."""
    if before[1] != now[1]:
        return f"action_space has changed from {before[1]} to {now[1]}"
    if before[0] is not now[0] and Observations(before[0]).layout != Observations(now[0]).layout:
        return f"observation_space has changed from {before[0]} to {now[0]}"
    return None


def check_same_spaces(before: tuple[Any, ...], now: tuple[Any, ...], env: int = 0) -> None:
    if change := changed_space(before, now):
        raise BrokenContract(
            f"The env's {change}. Settle both spaces in __init__ or the first reset, and reset "
            "each env before it goes into a vector env. To rule actions out, use an action mask.",
            env,
        )


def check_no_mask(info: dict[str, Any], env: int = 0) -> None:
    if MASK_KEY in info:
        raise BrokenContract(
            f"The env's info has an {MASK_KEY}, though its first reset gave none. Give one with "
            "every state, in reset's info too. To go without, set env.action_mask=false.",
            env,
        )


def check_spaces(env: Any) -> None:
    for name in _space_names(env):
        if not isinstance(getattr(env, name, None), gym.Space):
            raise RlrefError(f"The env must set self.{name} to a space from gymnasium.spaces.")


def check_signatures(env: Any) -> None:
    try:
        inspect.signature(env.reset).bind(seed=0)
    except TypeError:
        raise RlrefError(f"The env's reset does not take a seed. {RESET_FORM}") from None
    try:
        inspect.signature(env.step).bind(0)
    except TypeError:
        raise RlrefError(f"The env's step must take the action alone; {STEP_FORM}.") from None


def checked_reset(env: Any, **arguments: Any) -> tuple[Any, dict[str, Any]]:
    try:
        result = env.reset(**arguments)
    except TypeError as error:
        if "keyword argument 'options'" not in str(error):
            raise
        raise RlrefError(f"The env's reset does not take options. {RESET_FORM}") from None
    check_reset(result)
    return result


def check_reset(result: Any) -> None:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise BrokenContract(f"The env's reset does not return (obs, info). {RESET_FORM}")


def check_step(step: Any) -> None:
    count = len(step) if isinstance(step, tuple | list) else 1
    if count != 5:
        raise BrokenContract(
            f"The env's step returns {count} values, but {STEP_FORM}. Split the old `done`: "
            "terminated when the task itself ends, truncated when a time limit cuts it."
        )
    for name, value in zip(("reward", "terminated", "truncated"), step[1:4], strict=True):
        if np.ndim(value) != 0 or np.asarray(value).dtype.kind not in "biuf":
            kind = "float" if name == "reward" else "bool"
            raise BrokenContract(
                f"The env's {name} is {value!r:.80}. Return one plain {kind} there."
            )
    if not isinstance(info := step[4], dict):
        raise BrokenContract(f"The env's info is {info!r:.80}, but must be a dict, such as {{}}.")


def checked_part(leaf: Leaf, obs: Any) -> np.ndarray:
    try:
        value = np.asarray(leaf.pick(obs), np.float64)
    except (KeyError, IndexError, TypeError, ValueError):
        value = None
    if value is None or value.shape != leaf.space.shape:
        got = "is missing or not numeric" if value is None else f"has shape {value.shape}"
        raise BrokenContract(
            f"The observation {leaf.name} {got}, but its space is {leaf.space}. "
            "Make observation_space describe what reset and step return."
        )
    return value


def tripped_wrapper(error: Exception) -> BrokenContract | None:
    """Gymnasium's wrappers and rlref's take an env's results apart before anyone can look."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    envs = [frame for frame in frames if isinstance(frame.f_locals.get("self"), gym.Env)]
    if not (envs and isinstance(error, TypeError | ValueError)):
        return None
    wrapper = envs[-1].f_locals["self"]
    packages = {
        frame.f_globals.get("__name__", "").partition(".")[0]
        for frame in frames[frames.index(envs[-1]) :]
    }
    if not isinstance(wrapper, gym.Wrapper) or packages - {"gymnasium", "rlref", "numpy"}:
        return None
    return BrokenContract(
        f"{type(wrapper).__name__} cannot use what the env returned ({error}). The env's "
        f"{STEP_FORM}, and its reset (obs, info), with obs as observation_space describes it."
    )
