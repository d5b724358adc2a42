"""A saved policy's env, changed by `env.*` overrides."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from rlref.config.composition import reworded
from rlref.envs.identify import playable_game
from rlref.envs.make import EnvMaker
from rlref.envs.suites import TEMPLATES, id_of_game, preset_of
from rlref.errors import RlrefError, refuse_if
from rlref.settings import trust
from rlref.settings.env import EnvSettings
from rlref.settings.given import Objects, with_objects
from rlref.settings.keys import Flat
from rlref.settings.parsing import flatten, parse_value, put, to_tree, unknown_key, walk

_FOR_TRAINING = (
    *("name", "spec", "suite", "train_wrappers", "num_envs", "workers", "native", "restore"),
    *("clip_rewards", "episodic_life"),
)


def parsed_override(override: str) -> tuple[str, Any]:
    try:
        parsed = OverridesParser.create().parse_override(override)
    except HydraException as error:
        raise reworded(error) from None
    refuse_if(parsed.is_sweep_override(), f"{override} lists several values. Give one.")
    return parsed.key_or_group, parsed.value()


def with_overrides(maker: EnvMaker, overrides: list[str], objects: Objects) -> EnvMaker:
    """What is typed goes over the saved `env.kwargs` and `env.eval_kwargs` alike."""
    entries, saved = dict(walk(EnvSettings, "env.")), maker.settings
    changes: Flat = {"kwargs": deepcopy(saved.kwargs | saved.eval_kwargs), "eval_kwargs": {}}
    for key, value in map(parsed_override, overrides):
        refuse_if(key == "env", "A policy keeps its env's settings. Name another with env.id.")
        _, name, *inner = key.split(".")
        if (dotted := f"env.{name}") not in entries or (inner and not name.endswith("kwargs")):
            raise unknown_key(key, list(entries))
        refuse_if(name in _FOR_TRAINING, f"{dotted} has no effect in evaluation. Leave it out.")
        if inner:
            put(changes["kwargs"], inner, value)
        else:
            changes[name] = parse_value(dotted, value, entries[dotted])
    changes = with_objects(changes, objects)
    typed = {f"env.{name}": value for name, value in changes.items()}
    trust.remember_choices(typed)
    changed = replace(saved, **changes | _named_env(saved, changes))
    flat = flatten({"env": to_tree(changed)})
    for key in typed.keys() - {"env.game"}:
        if (needs := entries[key].metadata.get("needs")) and not needs.holds(flat):
            raise RlrefError(f"{key} would have no effect: it needs {needs.text}.")
    refuse_if("auto" in (changed.action_mask, changed.batched), "Give true or false, not auto.")
    refuse_if(
        changed.action_mask != saved.action_mask,
        "env.action_mask must stay as it was in training, since it is part of the policy's input.",
    )
    refuse_if(
        maker.factory and changes.keys() & {"id", "game"},
        "Give only one of env.id, env.game and env_factory.",
    )
    changed.check()
    if maker.trusted or "env.id" not in typed:
        return replace(maker, settings=changed)
    trust.require_trusted(flat, typed)  # the saved wrappers; what is typed is simply called
    return replace(maker, settings=changed, trusted=True)


def _named_env(saved: EnvSettings, changes: Flat) -> Flat:
    if saved.game is not None:
        refuse_if("id" in changes, "This is an Atari policy: name the other game with env.game.")
        return {"game": playable_game(str(changes.get("game", saved.game)))}
    if "game" not in changes:
        return {}
    if (preset := preset_of(saved.id)) is None or "id" in changes:
        raise RlrefError(
            f"{saved.id} is no game of a preset: name the other env with env.id alone."
        )
    return {"id": id_of_game(TEMPLATES[preset], changes["game"]), "game": None}
