"""From what the user chose to complete settings: the recipe or a saved run, then the choices."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlref.config.scenarios import read_scenarios
from rlref.envs.specimen import Specimen
from rlref.errors import RlrefError, refuse_if
from rlref.plugins import is_import_path
from rlref.runs.continuation import resumed_config
from rlref.runs.job import planned_folder
from rlref.runs.recipes import current_recipes, recipe_values, recipes_at
from rlref.settings import trust
from rlref.settings.agent import AgentSettings
from rlref.settings.given import Objects, with_objects
from rlref.settings.identity import OPERATIONAL, is_among, result_settings
from rlref.settings.keys import Flat
from rlref.settings.kinds import find_agent
from rlref.settings.parsing import (
    OPEN_KEYS,
    entries_for,
    flatten,
    parse_choices,
    parse_settings,
    to_tree,
    unflatten,
)
from rlref.settings.rules import check_settings, fit_to_choices, switched_off, to_config
from rlref.settings.schema import Settings

log = logging.getLogger(__name__)

_NETWORK_KEYS = ("torso", "hidden", "activation", "layer_norm", "shared")


@dataclass
class _Choices:
    agent: type[AgentSettings]
    values: Flat  # what the user set, and what the env has shown
    waiting: Flat  # values with a ${...} that only the recipe can fill in
    typed: set[str]
    objects: Objects

    def over(self, beneath: Flat) -> Settings:
        flat = beneath | self.values
        for key in beneath.keys() & self.values.keys() & set(OPEN_KEYS):
            flat[key] = beneath[key] | self.values[key]  # one argument leaves the others in place
        if self.waiting:
            known = flatten(to_tree(parse_settings(unflatten(flat), self.agent)))
            flat |= _interpolate(self.waiting, known)[0]
        tree = unflatten(with_objects(flat, self.objects))
        return fit_to_choices(parse_settings(tree, self.agent), self.typed)


def resolve(
    chosen: Flat,
    env_factory: Any = None,
    parent: Path | None = None,
    specimen: Specimen | None = None,
    objects: Objects | None = None,
) -> Settings:
    """`chosen` holds only what the user set. A sweep's jobs live in `parent`."""
    from rlref.envs.suites import with_game_in_id

    chosen, waiting = _interpolate(chosen, {})
    chosen = with_objects(with_game_in_id(chosen), objects or {})
    if "eval.scenarios" in chosen:
        chosen["eval.scenarios"] = read_scenarios(chosen["eval.scenarios"], "eval.scenarios")
    trust.remember_choices(chosen)
    saved = resumed_config(chosen) if chosen.get("resume") is not None else {}
    trust.require_trusted(saved | {"demos.source": None}, chosen)  # whose turn is when it plays
    kind = (saved or chosen).get("agent.kind", "ppo")
    agent, typed = find_agent(kind), {*chosen, *waiting}
    values = parse_choices(chosen, typed, kind, agent) | {"agent.kind": kind}
    choices = _Choices(agent, values, waiting, typed, objects or {})
    if saved:
        settings = _resumed_run(choices, saved)
    else:
        settings = _new_run(choices, env_factory, parent, specimen)
    check_settings(settings, typed)
    return settings


def _resumed_run(choices: _Choices, saved: Flat) -> Settings:
    from rlref.envs.identify import identify

    chosen = choices.values
    for key in ("env.suite", "env.action_mask", "env.batched"):
        if chosen.get(key) == "auto":  # the run has found out
            del chosen[key]
    if saved.get("env.game") and (chosen.get("env.id") or chosen.get("env.game")):
        chosen |= identify(chosen, None, choices.agent)[0]
    if chosen.get("init_from", saved.get("init_from")) != saved.get("init_from"):
        chosen["init_weights"] = None  # so that the other path is refused
    chosen["run_dir"] = saved["run_dir"]
    if "demos.source" in chosen:
        chosen |= {"demos.digest": None} | _described_demos(choices.over(saved))
    return choices.over(saved)


def _new_run(
    choices: _Choices, env_factory: Any, parent: Path | None, specimen: Specimen | None
) -> Settings:
    """Under today's recipe, unless its folder or experiment was begun under another."""
    from rlref.envs.identify import identify
    from rlref.envs.suites import preset_of

    agent, chosen = choices.agent, choices.values
    implied = {"agent.name": chosen["agent.kind"], "storage.kind": agent.storage_kind}
    implied |= switched_off(chosen, agent)
    found, tuned_for = identify(chosen, env_factory, agent, specimen)
    finds_suite = chosen.get("env.suite", "auto") == "auto"
    chosen |= found
    implied |= _from_initial_policy(chosen, agent)
    if finds_suite:
        chosen["env.suite"] = implied.get("env.suite", chosen["env.suite"])
    if "init_weights" in implied:  # a saved config has those that its own run found
        chosen.pop("init_weights", None)
    env = preset_of(chosen["env.id"], chosen.get("recipe", "fast")), tuned_for
    today = recipe_values(current_recipes(chosen["agent.kind"], agent), agent, chosen, *env)
    settings = choices.over(today | implied)
    if described := _described_demos(settings):
        chosen |= described
        settings = choices.over(today | implied)

    folder = planned_folder(settings, parent)
    try:
        recipes, suite = recipes_at(folder, settings), chosen["env.suite"]
        if finds_suite:
            chosen["env.suite"] = recipes["suite"][suite].get("found_as", suite)
        then = recipe_values(recipes, agent, chosen, *env)
    except (LookupError, TypeError, AttributeError, ValueError):
        raise RlrefError(f"The recipes in run.json for {folder} are damaged.") from None
    changes = {
        key: value
        for key, value in then.items()
        # Logging, saving and hardware follow the release.
        if today.get(key) != value and (key == "eval.every_steps" or not is_among(key, OPERATIONAL))
    }
    if folder is None or not changes:
        return settings
    trust.require_trusted(changes, chosen)
    earlier = choices.over(today | changes | implied)
    _announce(earlier, settings, folder.parent if settings.run_dir is None else folder)
    return earlier


def _described_demos(settings: Settings) -> Flat:
    if settings.demos.source is None:
        return {}
    from rlref.demos.sources import describe

    try:
        digest, rows = describe(settings.demos, settings.trust_code)
    except RlrefError:  # reported when the run starts, unless it needs the source no more
        return {}
    return {"demos.digest": digest, "demos.rows": rows}


def _from_initial_policy(chosen: Flat, agent: type[AgentSettings]) -> Flat:
    """A policy's weights fit only the network that it was trained with, whatever today's recipe."""
    if chosen.get("init_from") is None:
        return {}
    from rlref.policy.loading import read_policy_file, weights_digest  # brings in torch

    try:
        description, weights = read_policy_file(chosen["init_from"])
    except RlrefError:  # reported when the run starts, unless it needs the file no more
        return {}
    saved = description["agent"]
    names = _NETWORK_KEYS if saved.get("kind") == chosen["agent.kind"] else ()
    implied: Flat = {"init_weights": weights_digest(weights)}
    if chosen["env.suite"] == "cameras" and description["env"]["suite"] == "vector":
        implied["env.suite"] = "vector"
    return implied | {
        f"agent.{name}": saved[name]
        for name in saved.keys() & {"boards", "board_codes", "pixel_std", *names}
        if f"agent.{name}" in entries_for(agent) and not is_import_path(saved[name])
    }


def _announce(earlier: Settings, today: Settings, place: Path) -> None:
    then, now = result_settings(to_config(earlier)), result_settings(to_config(today))
    if keys := [key for key in then | now if then.get(key) != now.get(key)]:
        log.warning(
            f"{place} was begun under an earlier recipe, and goes on under it ({', '.join(keys)} "
            "would differ). For today's recipe, choose a new experiment or run_dir."
        )


def _interpolate(values: Flat, known: Flat) -> tuple[Flat, Flat]:
    """Resolves each ${...}. Until the other settings are `known`, returns apart those that fail."""
    resolved, waiting = dict(values), {}
    for key in [key for key, value in values.items() if "${" in str(value)]:
        try:
            value = OmegaConf.select(OmegaConf.create(unflatten(known | values)), key)
            is_config = OmegaConf.is_config(value)
            resolved[key] = OmegaConf.to_container(value, resolve=True) if is_config else value
        except OmegaConfBaseException as error:
            refuse_if(known, f"{key}={values[key]}: {str(error).splitlines()[0]}.")
            waiting[key] = resolved.pop(key)
    return resolved, waiting
