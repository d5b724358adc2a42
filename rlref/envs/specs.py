"""A factory's env as text that is the same in every process, for the run's identity."""

import json
from typing import Any

import numpy as np

from rlref.envs.wrappers import Env
from rlref.settings.identity import fingerprint

LONGEST_VALUE = 40
_NO_EFFECT = ("render_mode", "num_envs")  # the second is env.num_envs


def spec_text(env: Env) -> str | None:
    """Such as `Pendulum-v1(g=20) TimeLimit(200) ClipAction`. None without `gymnasium.make`."""
    if (spec := env.spec) is None:
        return None
    parts = [_call(spec.id, spec.kwargs)]
    parts += [f"TimeLimit({spec.max_episode_steps})"] if spec.max_episode_steps else []
    parts += [
        _call(wrapper.name, wrapper.kwargs or {})
        for wrapper in spec.additional_wrappers
        if not wrapper.entry_point.startswith(("rlref.", "gymnasium.wrappers.rendering"))
    ]
    return " ".join(parts)


def _call(name: str, kwargs: dict[str, Any]) -> str:
    given = [f"{key}={_value(kwargs[key])}" for key in sorted(kwargs) if key not in _NO_EFFECT]
    return f"{name}({','.join(given)})" if given else name


def _value(value: Any) -> str:
    text = json.dumps(value, default=_as_data, skipkeys=True, separators=(",", ":"))
    return text if len(text) <= LONGEST_VALUE else f"#{fingerprint({'value': text})}"


def _as_data(value: Any) -> Any:
    """Never `repr`, which may hold an address."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return getattr(value, "__name__", type(value).__name__)
