"""`env.frame_stack`: the last few observations as one."""

from collections import deque
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, MultiBinary, Tuple
from gymnasium.vector.utils import batch_space

from rlref.envs.wrappers import Env, Info, Step, Wrapper
from rlref.spaces import MASK_KEY, board_layout, image_layout

_CHANNEL_AXES = {"chw": 0, "hwc": 2}


def _stacking(space: Any, depth: int, layout: str | None = None) -> tuple[Any, Callable[..., Any]]:
    """The space of a stack, and the function that makes one of a list of observations."""
    if isinstance(space, Dict):
        parts = {
            key: (part, itemgetter(-1)) if key == MASK_KEY else _stacking(part, depth)
            for key, part in space.spaces.items()
        }

        def join_each_key(history: Any) -> Any:
            return {key: join([obs[key] for obs in history]) for key, (_, join) in parts.items()}

        return Dict([(key, part) for key, (part, _) in parts.items()]), join_each_key
    if isinstance(space, Tuple):
        spaces, joins = zip(*(_stacking(part, depth) for part in space.spaces), strict=True)

        def join_each_item(history: Any) -> Any:
            return tuple(join([obs[item] for obs in history]) for item, join in enumerate(joins))

        return Tuple(spaces), join_each_item
    axis = _CHANNEL_AXES.get(layout or board_layout(space) or image_layout(space) or "")
    if axis is None:
        return batch_space(space, depth), np.array
    if isinstance(space, MultiBinary):
        space = Box(0, 1, space.shape, np.int8)
    join = partial(np.concatenate, axis=axis)
    return Box(join([space.low] * depth), join([space.high] * depth), dtype=space.dtype), join


class ObservationStack(Wrapper):
    """The last observations, oldest first.

    Each part gains a first axis. An image or a board gains channels instead, and so stays one.
    An episode's first observation fills the stack, but the `Frames` of pixels come after zeros.
    """

    def __init__(self, env: Env, depth: int, pixels: bool = False) -> None:
        super().__init__(env)
        layout = "chw" if pixels else None
        self.observation_space, self._join = _stacking(env.observation_space, depth, layout)
        self._depth, self._pixels = depth, pixels
        self._history: deque[Any] = deque(maxlen=depth)

    def _push(self, obs: Any) -> Any:
        self._history.append(obs if self._pixels else deepcopy(obs))  # an env may reuse its buffers
        return self._join(self._history)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._history.extend([np.zeros_like(obs) if self._pixels else deepcopy(obs)] * self._depth)
        return self._push(obs), info

    def step(self, action: Any) -> Step:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return self._push(obs), reward, terminated, truncated, info
