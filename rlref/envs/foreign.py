"""Bringing the vector envs of other libraries to the contract's form, or refusing them."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from os import getpid
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, VectorEnv, VectorWrapper

from rlref.envs import children, scores
from rlref.envs.contract import STEP_FORM, BrokenContract
from rlref.envs.wrappers import Env, Info, wrappers_of
from rlref.errors import refuse_if

FINAL_OBS, FINAL_INFO = "final_obs", "final_info"
_OLDER_FINAL_OBS = ("final_observation", "terminal_observation")
_ALE = "ale_py.vector_env"


def is_envpool(vector: Any) -> bool:
    return any(kind.__module__.startswith("envpool") for kind in type(vector.unwrapped).__mro__)


@contextmanager
def _replaced(owner: type, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def with_own_metadata(construct: Callable[[], Any]) -> Any:
    """All vector envs share one `metadata`, and some, such as ale-py's, write their mode there."""
    own: Info = {}
    with _replaced(VectorEnv, "metadata", own):
        env = construct()
    if isinstance(env, VectorEnv) and env.unwrapped.metadata is VectorEnv.metadata:
        env.unwrapped.metadata = own
    return env


def watched(construct: Callable[[], Any]) -> Any:
    """Runs the user's code, and meets two vector envs in their constructors.

    Later it is too late: one has its envs in other processes, and the other forgets its options.
    """
    ale = sys.modules.get(_ALE)
    inits: dict[Any, Callable[..., Any]] = {AsyncVectorEnv: _async_init}
    if ale is not None:
        inits[ale.AtariVectorEnv] = _ale_init
    with ExitStack() as watching:
        for kind, init in inits.items():
            watching.enter_context(_replaced(kind, "__init__", init(kind.__init__)))
        env = with_own_metadata(construct)
    late = None if ale else sys.modules.get(_ALE)  # that code was the first to import it
    if late and isinstance(getattr(env, "unwrapped", None), late.AtariVectorEnv):
        env.close()
        return watched(construct)
    return env


def _async_init(original: Callable[..., None]) -> Callable[..., None]:
    def init(self: Any, env_fns: Sequence[Callable[[], Env]], *args: Any, **kwargs: Any) -> None:
        trainer = getpid() if children.run_catches_signals() else None
        original(self, [partial(_in_a_worker, make, trainer) for make in env_fns], *args, **kwargs)
        if trainer is not None:
            children.end_by_kill(self.processes)

    return init


def _in_a_worker(make: Callable[[], Env], trainer: int | None) -> Env:
    if trainer not in (None, getpid()):
        children.outlast_stop_signals()
    return scores.scored_member(make())


def _ale_init(original: Callable[..., None]) -> Callable[..., None]:
    def init(*args: Any, **kwargs: Any) -> None:
        call = inspect.signature(original).bind(*args, **kwargs)
        call.apply_defaults()
        given = call.arguments
        lossy = [
            key for key in ("reward_clipping", "episodic_life", "life_loss_info") if given[key]
        ]
        refuse_if(
            lossy,
            f"With {' and '.join(lossy)}, AtariVectorEnv does not tell a game's score. Pass "
            f"{', '.join(f'{key}=False' for key in lossy)}; env.clip_rewards=true clips only what "
            f"is learnt from. Or use env=atari env.game={given['game']}, which does all this.",
        )
        _require_whole_batches(given["batch_size"], given["num_envs"])
        original(*args, **kwargs)

    return init


def _require_whole_batches(batch_size: int, num_envs: int) -> None:
    refuse_if(
        0 < batch_size < num_envs,
        f"The vector env steps batch_size={batch_size} of its {num_envs} envs at a time, and "
        "rlref steps them all together. Leave batch_size out.",
    )


class Standard(VectorWrapper):
    """Any vector env with today's spaces, infos and seeding.

    SuperSuit's have one member's spaces and a list of infos. Those and older ones have other names
    for an episode's last observation. envpool takes a seed only when it is made.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        if not hasattr(env, "single_observation_space") and hasattr(env, "observation_space"):
            self.single_observation_space = env.observation_space
            self.single_action_space = env.action_space
        self._is_pool = is_envpool(env)
        if self._is_pool:
            _require_whole_batches(env.unwrapped.config["batch_size"], env.num_envs)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Any:
        if self._is_pool and seed is not None:
            *_, holder = wrappers_of(self)
            holder.env, seed = _reseeded(holder.env, seed), None
        start: Any = self.env.reset(seed=seed, **{"options": options} if options else {})
        if isinstance(start, tuple) and len(start) == 2 and isinstance(start[1], list):
            return start[0], _by_key(start[1])
        return start

    def step(self, actions: Any) -> Any:
        step: Any = self.env.step(actions)
        if len(step) != 5 or any(np.shape(part) != (self.num_envs,) for part in step[1:4]):
            raise BrokenContract(
                f"A vector env's {STEP_FORM}, with {self.num_envs} of each reward and flag."
            )
        obs, reward, terminated, truncated, info = step
        if isinstance(info, list | tuple):
            info = _by_key(info)
        for key in _OLDER_FINAL_OBS:
            if key in info:
                last = info.get(FINAL_INFO, info)
                last = last if isinstance(last, Mapping) else _by_key(last)
                info = {**info, FINAL_OBS: info[key], FINAL_INFO: last}
        flags = np.array(terminated, bool), np.array(truncated, bool)
        return obs, np.array(reward, np.float64), *flags, info


def _by_key(infos: Sequence[Info | None]) -> Info:
    """A vector env's info, from one for each env."""
    rows = [info or {} for info in infos]
    joined: Info = {}
    for key in {key for row in rows for key in row}:
        values: Any = np.fromiter((row.get(key) for row in rows), object, len(rows))
        is_nested = key in ("episode", FINAL_INFO)
        if is_nested and all(isinstance(value, Mapping | None) for value in values):
            values = _by_key(values)
        joined |= {key: values, f"_{key}": np.array([key in row for row in rows])}
    return joined


def _reseeded(pool: Any, seed: int) -> Any:
    spec = type(pool.spec)(pool.spec.config._replace(seed=seed, env_seed=[]))
    pool.close()
    fresh = type(pool)(spec)
    vars(fresh).update(vars(pool) | vars(fresh))  # how it renders is not in its spec
    return fresh
