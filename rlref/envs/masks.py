"""Finding an env's action mask, and reading it in one form: a truth value per option."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiDiscrete
from gymnasium.vector import VectorEnv

from rlref.envs.contract import BrokenContract, check_reset, check_step, spaces_of
from rlref.envs.wrappers import LEGAL, Env, Info, Step, Transparent, wrappers_of
from rlref.errors import RlrefError, refuse_if
from rlref.spaces import MASK_KEY, Actions

IN_OBS, BY_METHOD, IN_INFO = "obs['action_mask']", "action_masks()", "info['action_mask']"
NO_MASK = (
    f"env.action_mask=true, but the env has no mask. Give it one as {BY_METHOD}, {IN_INFO} or "
    f"{IN_OBS}, over Discrete or MultiDiscrete actions."
)


class MaskReader:
    """For an env or a vector env. The mask is in the info unless it is found elsewhere."""

    def __init__(self, env: Any) -> None:
        seen, taken = spaces_of(env)
        refuse_if(not isinstance(taken, Discrete | MultiDiscrete), NO_MASK)
        in_obs = isinstance(seen, Dict) and MASK_KEY in seen.spaces
        self._actions, self._method = Actions(taken), None if in_obs else _mask_method(env)
        self.source = IN_OBS if in_obs else BY_METHOD if self._method else IN_INFO

    def given(self, obs: Any, info: Info) -> Any:
        """As the env has it."""
        if self._method is not None:
            return self._method()
        holder = obs if self.source == IN_OBS else info
        return holder.get(MASK_KEY) if isinstance(holder, Mapping) else None

    def of_one(self, given: Any, env: int = 0) -> np.ndarray:
        legal = flat_mask(given, self._actions, self.source, env)
        if not self._actions.leaves_a_choice(legal):
            raise BrokenContract(
                f"The action mask, {self.source}, leaves nothing legal, though the episode has not "
                "terminated. Terminate it there, or allow an action that passes. A truncated state "
                "needs its mask too.",
                env,
            )
        return legal

    def of_each(self, given: Any, live: np.ndarray) -> np.ndarray:
        """A vector env's masks [N, options]. An env that is not `live` needs none."""
        legal = np.ones((len(live), self._actions.options), bool)
        if isinstance(given, np.ndarray) and given.shape == legal.shape and _is_binary(given):
            legal[live] = given[live]
            live = ~self._actions.leaves_a_choice(legal)  # only these need a closer look
        elif isinstance(given, tuple) and self._actions.shape and np.ndim(given[0]) == 2:
            given = list(zip(*given, strict=True))  # a Tuple space is batched part by part
        each_has_one = hasattr(given, "__len__") and len(given) == len(live)
        for env in np.flatnonzero(live).tolist():
            legal[env] = self.of_one(given[env] if each_has_one else None, env)
        return legal


def _mask_method(env: Any) -> Callable[[], Any] | None:
    """`action_masks` of any layer, or of the single envs that a vector env steps."""
    for layer in (*wrappers_of(env), env.unwrapped):
        if hasattr(layer, "action_masks"):
            return layer.action_masks
    call = isinstance(env, VectorEnv) and getattr(env.unwrapped, "call", None)
    if call and all(call("has_wrapper_attr", "action_masks")):
        return partial(call, "action_masks")
    return None


def has_mask(env: Any, first_info: Info) -> bool | None:
    """None if its actions cannot be masked."""
    try:
        return MaskReader(env).source != IN_INFO or MASK_KEY in first_info
    except RlrefError:
        return None


def _is_binary(values: np.ndarray) -> bool:
    return bool(values.dtype == bool or ((values == 0) | (values == 1)).all())


def flat_mask(mask: Any, actions: Actions, source: str, env: int = 0) -> np.ndarray:
    """One truth value per option, choice after choice."""
    try:
        # Gymnasium's own form for MultiDiscrete is a tuple with an array for each choice.
        nested = isinstance(mask, tuple | list) and actions.shape and np.ndim(mask[0]) == 1
        values = np.concatenate(mask) if nested else np.asarray(mask)
        shapes = {(actions.options,), (actions.size, actions.options / actions.size)}
        fits = values.shape in shapes and not (values.ndim == 2 and actions.ragged)
        fits = fits and (not nested or list(map(len, mask)) == actions.counts.tolist())
        if fits and _is_binary(values):
            return values.astype(bool).ravel()
        found = f"is {mask!r:.80}" if fits or values.ndim == 0 else f"has shape {values.shape}"
    except (ValueError, IndexError):
        found = f"is {mask!r:.80}"
    raise BrokenContract(
        f"The action mask, {source}, {found}, but {actions.space} needs {actions.options} values, "
        "each true (legal) or false. To go without a mask, set env.action_mask=false.",
        env,
    )


class Masked(Transparent):
    """Puts the mask into every info. A state that has terminated is not asked for its own."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._reader = MaskReader(env)
        self._options = Actions(env.action_space).options

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        start = self.env.reset(seed=seed, options=options)
        check_reset(start)
        obs, info = start
        return obs, {**info, LEGAL: self._reader.of_one(self._reader.given(obs, info))}

    def step(self, action: Any) -> Step:
        step = self.env.step(action)
        try:
            obs, reward, terminated, truncated, info = step
            ended, info = bool(terminated), {**info}
        except (TypeError, ValueError):
            check_step(step)
            raise
        if ended:  # nothing is played or valued there
            info[LEGAL] = np.ones(self._options, bool)
        else:
            info[LEGAL] = self._reader.of_one(self._reader.given(obs, info))
        return obs, reward, terminated, truncated, info
