"""Which settings make two runs the same run."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from rlref.formats.keys import without_unused_additions
from rlref.settings.keys import Flat
from rlref.settings.parsing import flatten

# Logging, saving, hardware and labels. A name that ends in a dot stands for its whole section.
OPERATIONAL = (
    "agent.name",
    "checkpoint.",
    "compile",
    "demos.rows",
    "device",
    "env.mask_guard",
    "env.restore",
    "env.workers",
    "eval.baselines",
    "eval.every_steps",
    "eval.metric",
    "eval.scenarios",
    "eval.seed",
    "eval.video",
    "experiment",
    "log.",
    "memory.",
    "resume",
    "run_dir",
    "storage.on_device",
    "threads",
    "trust_code",
    "wandb.",
)


Digests = dict[str, dict[str, str]]
"""Of the user's code: for `env` and `agent`, one for each class, function and variable."""


def is_among(dotted: str, names: tuple[str, ...]) -> bool:
    return any(dotted.startswith(name) if name[-1] == "." else dotted == name for name in names)


def _changes_result(dotted: str, flat: Flat) -> bool:
    if dotted == "env.workers":  # they replace ale-py's vector env, which plays other games
        kwargs = {*(flat.get("env.kwargs") or ()), *(flat.get("env.eval_kwargs") or ())}
        could_be_native = kwargs <= {"full_action_space"} and not flat.get("env.wrappers")
        return bool(flat[dotted] and flat.get("env.native") and could_be_native)
    if dotted == "init_from":  # where they lie matters only if the weights are not known
        return not flat.get("init_weights")
    if dotted == "demos.source":
        return not flat.get("demos.digest")
    if dotted in ("init_weights", "demos.digest"):
        return bool(flat[dotted])
    if dotted == "eval.every_steps":  # it decides when the run stops
        return flat.get("stop_at_return") is not None and flat[dotted] != "auto"
    return not is_among(dotted, OPERATIONAL)


def result_settings(config: Mapping[str, Any]) -> Flat:
    """The settings of a resolved config that change its result, by dotted key."""
    flat = without_unused_additions(flatten(config))
    return {dotted: value for dotted, value in flat.items() if _changes_result(dotted, flat)}


def edited(saved: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """A part that only one side has says nothing: an edit changes the part that refers to it."""
    return [name for name in now if saved.get(name, now[name]) != now[name]]


def fingerprint(settings: Flat) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8]
