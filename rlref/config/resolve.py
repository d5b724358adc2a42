"""From what the user chose to complete settings: the recipe or a saved run, then the choices."""

import logging
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlref.errors import RlrefError, refuse_if
from rlref.plugins import import_subclass, is_import_path
from rlref.runs.continuation import resumed_config
from rlref.runs.job import planned_folder
from rlref.runs.recipes import Recipes, current_recipes, recipe_values, recipes_at
from rlref.settings import trust
from rlref.settings.identity import OPERATIONAL, is_among, result_settings
from rlref.settings.kinds import find_agent
from rlref.settings.parsing import (
    entries_for,
    flatten,
    parse_choices,
    parse_settings,
    to_tree,
    unflatten,
)
from rlref.settings.rules import check_settings, fit_to_choices, switched_off, to_config
from rlref.settings.schema import AgentSettings, Flat, Settings

log = logging.getLogger(__name__)

_NETWORK_KEYS = (
    "agent.torso",
    "agent.hidden",
    "agent.activation",
    "agent.layer_norm",
    "agent.shared",
)


def resolve(chosen: Flat, env_factory: Any = None, parent: Path | None = None) -> Settings:
    """`chosen` holds only what the user set. A sweep's jobs live in `parent`."""
    from rlref.envs.identify import identify
    from rlref.envs.suites import preset_of, with_game_in_id

    typed, (chosen, waiting) = set(chosen), _interpolate(chosen, {})
    chosen = with_game_in_id(chosen)
    typed &= {*chosen, *waiting}
    saved = resumed_config(chosen) if chosen.get("resume") is not None else {}
    kind = (saved or chosen).get("agent.kind", "ppo")
    trust.remember_choices(chosen)
    _require_trusted(saved, chosen)
    agent = find_agent(kind)
    chosen = parse_choices(chosen, typed, kind, agent)

    def over(beneath: Flat) -> Settings:
        flat = beneath | chosen
        if waiting:
            known = flatten(to_tree(parse_settings(unflatten(flat), agent)))
            flat |= _interpolate(waiting, known, must=True)[0]
        return fit_to_choices(parse_settings(unflatten(flat), agent), typed)

    def under(recipes: Recipes) -> Flat:
        preset = preset_of(chosen["env.id"])
        flat = recipe_values(recipes, agent, {"agent.kind": kind} | chosen, preset, tuned_for)
        kinds = {"agent.name": kind, "agent.kind": kind, "storage.kind": agent.storage_kind}
        return flat | kinds | implied

    if saved:
        for key in ("env.suite", "env.action_mask", "env.batched"):
            if chosen.get(key) == "auto":
                del chosen[key]
        if saved.get("env.game") and (chosen.get("env.id") or chosen.get("env.game")):
            chosen |= identify(chosen, None, agent)[0]
        chosen["run_dir"] = saved["run_dir"]
        settings = over(saved)
    else:
        implied = switched_off(chosen, agent) | agent.implied(chosen)
        found, tuned_for = identify(chosen, env_factory, agent)
        chosen |= found
        implied |= _masks_for_subclass(chosen)
        implied |= _network_of_initial_policy(chosen, kind, agent)
        settings = over(today := under(current_recipes(kind, agent)))
        folder = planned_folder(settings, parent)
        try:
            then = under(recipes_at(folder, settings))
        except (LookupError, TypeError, AttributeError, ValueError):
            raise RlrefError(f"The recipes in run.json for {folder} are damaged.") from None
        if changes := _changes(today, then):
            _require_trusted(changes, chosen)
            settings = _announce(over(today | changes), settings, folder)
    check_settings(settings, typed)
    return settings


def _require_trusted(saved: Flat, chosen: Flat) -> None:
    if chosen.get("trust_code") is not True:
        trust.require_trusted({key: value for key, value in saved.items() if key not in chosen})


def _masks_for_subclass(chosen: Flat) -> Flat:
    """Masks lengthen the arrays that its hooks are given, so it must ask for them."""
    if "env.action_mask" in chosen or not chosen.get("agent._target_"):
        return {}
    from rlref.agents.agent import Agent, overrides_numpy_hooks  # brings in torch

    if not overrides_numpy_hooks(
        import_subclass(chosen["agent._target_"], Agent, "agent._target_")
    ):
        return {}
    log.warning(
        "The env has an action mask, which is not used, since the agent overrides act, observe or "
        "update. Set env.action_mask=true to use it, or false to end this warning."
    )
    return {"env.action_mask": False}


def _network_of_initial_policy(chosen: Flat, kind: str, agent: type[AgentSettings]) -> Flat:
    """A policy's weights fit only the network that it was trained with, whatever today's recipe."""
    if chosen.get("init_from") is None:
        return {}
    from rlref.policy.loading import read_policy_file  # brings in torch

    try:
        saved = flatten({"agent": read_policy_file(chosen["init_from"])[0]["agent"]})
    except RlrefError:  # reported when the run starts, unless it needs the file no more
        return {}
    saved.setdefault("agent.board_codes", 0)  # not saved without boards
    keys = _NETWORK_KEYS if saved.get("agent.kind") == kind else ()
    return {
        key: saved[key]
        for key in ("agent.boards", "agent.board_codes", *keys)
        if key in saved and key in entries_for(agent) and not is_import_path(saved[key])
    }


def _changes(today: Flat, then: Flat) -> Flat:
    """Logging, saving and hardware follow the release."""
    keys = [key for key in then if key == "eval.every_steps" or not is_among(key, OPERATIONAL)]
    return {key: then[key] for key in keys if today.get(key) != then[key]}


def _announce(settings: Settings, today: Settings, folder: Path | None) -> Settings:
    then, now = (result_settings(to_config(each)) for each in (settings, today))
    if keys := [key for key in then | now if then.get(key) != now.get(key)]:
        place = folder.parent if folder and settings.run_dir is None else folder
        log.warning(
            f"{place} was begun under an earlier recipe, and goes on under it ({', '.join(keys)} "
            "would differ). For today's recipe, choose a new experiment or run_dir."
        )
    return settings


def _interpolate(values: Flat, known: Flat, must: bool = False) -> tuple[Flat, Flat]:
    """Resolves each ${...}. Returns apart those that need a value from the recipe."""
    resolved, waiting = dict(values), {}
    for key in [key for key, value in values.items() if "${" in str(value)]:
        try:
            value = OmegaConf.select(OmegaConf.create(unflatten(known | values)), key)
            is_config = OmegaConf.is_config(value)
            resolved[key] = OmegaConf.to_container(value, resolve=True) if is_config else value
        except OmegaConfBaseException as error:
            refuse_if(must, f"{key}={values[key]}: {str(error).splitlines()[0]}.")
            waiting[key] = resolved.pop(key)
    return resolved, waiting
