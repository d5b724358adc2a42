"""Why a run does not fit, and settings that would. Each is planned in full before it is named."""

import json
from collections.abc import Iterator
from dataclasses import fields, replace
from functools import partial
from math import inf

from rlref.errors import RlrefError
from rlref.memory.plan import Planner
from rlref.memory.update_size import FLOAT_BYTES
from rlref.settings.keys import Flat
from rlref.settings.parsing import flatten, to_tree
from rlref.settings.rules import check_settings
from rlref.settings.schema import Settings
from rlref.units import format_bytes

MAX_LOAD = 0.96
"""Free memory moves a little between two starts."""
LEAST = {"agent.batch_size": 8}
MOST_ENVS = 1000
"""A few measured envs say too little about more than this."""
LARGE_SPACE = 50_000


def refusal(planner: Planner, settings: Settings) -> RlrefError:
    plan = planner.plan(settings)
    (name, allowed, needed), load = plan.tightest, plan.tightest.load
    reset = min(_resets(settings), key=lambda change: _load(planner, settings, change))
    causes = _large_spaces(planner, settings)
    if _load(planner, settings, reset) <= max(load / 10, 0 if causes else 1):
        causes += [_override(key, flatten(to_tree(settings))[key]) for key in reset]
    remedies = _remedies(planner, settings, plan.storage.nbytes, reset)
    no_remedy = "It takes a higher limit" + (", or less of that." if causes else ".")
    return RlrefError(
        f"This run does not fit {name}: it needs {format_bytes(needed)}, and may have "
        f"{format_bytes(allowed)}. The storage takes {format_bytes(plan.storage.nbytes)}. "
        + (f"The need comes mostly from {' and '.join(causes)}. " if causes else "")
        + ("Any one of these would fit:" if remedies else no_remedy)
        + "".join("\n  " + " ".join(map(_override, one, one.values())) for one in remedies)
        + "\nTo start it anyway, add memory.check=false."
    )


def _resets(settings: Settings) -> Iterator[Flat]:
    """Each size of the agent, the storage and the envs, put back to its key's default."""
    for name in ("agent", "storage"):
        section = getattr(settings, name)
        for entry in fields(section):
            value = getattr(section, entry.name)
            if type(value) in (int, tuple) and entry.default not in (value, None):
                yield {f"{name}.{entry.name}": entry.default}
    yield {"env.num_envs": 1}


def _large_spaces(planner: Planner, settings: Settings) -> list[str]:
    env, actions = settings.env, planner.envs.actions
    inputs = planner.size_of(settings.agent).input_bytes // FLOAT_BYTES
    outputs = actions.options + actions.numbers
    image = f" ({_override('env.image_size', env.image_size)} env.frame_stack={env.frame_stack})"
    sizes = {
        f"the observation space's {inputs:,} inputs{image * (env.suite != 'vector')}": inputs,
        f"the action space's {outputs:,} outputs": outputs,
    }
    return [text for text, size in sizes.items() if size > LARGE_SPACE]


def _remedies(planner: Planner, settings: Settings, storage_bytes: int, reset: Flat) -> list[Flat]:
    """Single changes if any will do; else the cause put right; else a smaller storage and batch."""
    shrunk, values = partial(_shrunk_to_fit, planner, settings), flatten(to_tree(settings))
    batch = {"agent.batch_size": settings.agent.batch_size}
    if is_rollout := settings.storage.waits_for_learning:
        store = {"storage.rollout_steps": values["storage.rollout_steps"]}
        single = [shrunk(store)]
    else:
        store = {"storage.capacity": values["storage.capacity"]}
        single = [shrunk(store), shrunk({"storage.max_bytes": storage_bytes})]
        single += [{"storage.compress": True}] if settings.env.suite != "vector" else []
    # Smaller minibatches are more updates, for which `auto` might start the compiler.
    eager = {"compile": False} if is_rollout or settings.compile else {}
    single += [shrunk(batch) | ({} if settings.compile else eager), {"storage.on_device": False}]
    single += [{"compile": False}, {"checkpoint.keep": 1}]
    single += [shrunk({"demos.steps": settings.demos.rows})] if settings.demos.rows else []
    if "env.num_envs" in reset:
        reset = shrunk({"env.num_envs": min(settings.env.num_envs, MOST_ENVS)})
    both = _shrunk_to_fit(planner, _changed(settings, eager), store | batch) | eager
    for remedies in (single, [reset], [both]):
        if fitting := [x for x in remedies if _load(planner, settings, x, check=True) <= MAX_LOAD]:
            return fitting
    return []


def _shrunk_to_fit(planner: Planner, settings: Settings, sizes: Flat) -> Flat:
    """Divides them by the overload. A part of the need is fixed, so that takes a few rounds."""
    while MAX_LOAD < (load := _load(planner, settings, sizes)) < inf:
        share = MAX_LOAD / load
        new = {key: max(LEAST.get(key, 1), _rounded(share * size)) for key, size in sizes.items()}
        run = _changed(settings, new)
        if run.agent.batch_size > (most := run.storage.largest_batch(run)):
            new["agent.batch_size"] = most
        if new == sizes:
            break
        sizes = new
    return sizes


def _rounded(number: float) -> int:
    """Down, to two digits."""
    unit = 10 ** max(0, len(str(int(number))) - 2)
    return int(number) // unit * unit


def _load(planner: Planner, settings: Settings, changes: Flat, check: bool = False) -> float:
    changed = _changed(settings, changes)
    try:
        if check:
            check_settings(changed)
        return planner.plan(changed).tightest.load
    except RlrefError:
        return inf


def _changed(settings: Settings, changes: Flat) -> Settings:
    for dotted, value in changes.items():
        section, _, name = dotted.rpartition(".")
        part = replace(getattr(settings, section), **{name: value}) if section else value
        settings = replace(settings, **{section or name: part})
    return settings


def _override(dotted: str, value: object) -> str:
    return f"{dotted}={value if isinstance(value, str) else json.dumps(value).replace(' ', '')}"
