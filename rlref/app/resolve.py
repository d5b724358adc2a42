"""From what the user chose to complete settings: the suite, the recipe, then the choices on top."""

import re
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlref.app.conf_files import read_builtin
from rlref.errors import RlrefError
from rlref.runs.folder import RunFolder
from rlref.settings.parsing import (
    Flat,
    all_keys,
    flatten,
    parse_settings,
    parse_value,
    to_tree,
    unflatten,
    unknown_key,
    walk,
)
from rlref.settings.rules import STORAGE_FOR, check_settings, is_import_path
from rlref.settings.schema import (
    AGENT_KINDS,
    STORAGE_KINDS,
    AgentSettings,
    EnvSettings,
    PPOSettings,
    RolloutSettings,
    Settings,
)

# Setting one of a pair switches off the recipe's value for the other.
_ALTERNATIVES = (
    ("agent.target_every_steps", "agent.target_tau"),
    ("agent.epsilon.fraction", "agent.epsilon.steps"),
)


def resolve(chosen: Flat, env_factory: Any = None) -> Settings:
    """`chosen` holds only what the user set; each of its keys must end up having an effect."""
    for key in chosen:
        if key not in all_keys():
            raise unknown_key(key, all_keys())
    chosen, waiting = _interpolate(chosen, {})
    entries = dict(walk(Settings))
    for key in chosen:
        if key != "storage.kind":  # each storage has its own entry for that
            chosen[key] = parse_value(key, chosen[key], entries[key])

    if chosen.get("resume") is not None:
        flat = _from_saved_run(chosen)
    else:
        flat = _from_recipe(chosen, env_factory)
    if waiting:
        known = flatten(to_tree(parse_settings(unflatten(flat))))
        flat |= _interpolate(waiting, known, must=True)[0]
    settings = _fit_to_choices(parse_settings(unflatten(flat)), {*chosen, *waiting})
    check_settings(settings, {*chosen, *waiting})
    if chosen.get("agent.initial_std", PPOSettings.initial_std) != PPOSettings.initial_std:
        _require_box_actions(settings.env, env_factory)
    return settings


def _require_box_actions(env: EnvSettings, env_factory: Any) -> None:
    from gymnasium.spaces import Box

    from rlref.envs.make import EnvMaker

    with closing(EnvMaker(env, env_factory).make_bare()) as made:
        if not isinstance(made.action_space, Box):
            raise RlrefError(
                "agent.initial_std would have no effect: it needs Box actions. Leave it out."
            )


def _interpolate(values: Flat, known: Flat, must: bool = False) -> tuple[Flat, Flat]:
    """Resolves each ${...}. Returns apart those that need a value from the recipe."""
    config, resolved, waiting = OmegaConf.create(unflatten(known | values)), {}, {}
    for key, value in values.items():
        try:
            if "${" in str(value):
                value = OmegaConf.select(config, key)
                if OmegaConf.is_config(value):
                    value = OmegaConf.to_container(value, resolve=True)
            resolved[key] = value
        except OmegaConfBaseException as error:
            if must:
                raise RlrefError(f"{key}={values[key]}: {str(error).splitlines()[0]}.") from None
            waiting[key] = values[key]
    return resolved, waiting


def _from_saved_run(chosen: Flat) -> Flat:
    folder = RunFolder(Path(chosen["resume"]).expanduser())
    if not folder.holds_run:
        raise RlrefError(
            f"resume={folder.path} is not a run folder: it needs run.json and config.yaml. "
            "To start a new run from a policy file, use init_from."
        )
    if (
        chosen.get("run_dir")
        and Path(chosen["run_dir"]).expanduser().resolve() != folder.path.resolve()
    ):
        raise RlrefError("resume continues a run in its own folder, so leave run_dir out.")
    saved = flatten(folder.read_config())
    for key in ("agent._target_", "agent.torso"):
        named = saved.get(key)
        if is_import_path(named) and chosen.get(key) != named and not chosen.get("trust_code"):
            raise RlrefError(
                f"This run needs the class {named}, and importing it runs its code. If you trust "
                "the folder, add trust_code=true."
            )
    if chosen.get("agent.kind", saved.get("agent.kind")) != saved.get("agent.kind"):
        raise RlrefError(
            f"{folder.path} holds a run of {saved.get('agent.name')}: leave agent= out."
        )
    _refuse_foreign_keys(chosen, saved.get("agent.kind", ""), saved.get("storage.kind", ""))
    # Hardware is left to `continuation.py`, which prefers what the run used before.
    hardware = dict.fromkeys(("device", "threads", "compile"), "auto")
    same = {key: value for key, value in chosen.items() if (key, value) != ("env.suite", "auto")}
    if saved.get("env.game") and (same.get("env.id") or same.get("env.game")):
        same |= _identify_env(chosen, None)
    return saved | hardware | same | {"run_dir": str(folder.path)}


def _refuse_foreign_keys(chosen: Flat, agent: str, storage: str) -> None:
    for section, kinds, kind in (
        ("agent", AGENT_KINDS, agent),
        ("storage", STORAGE_KINDS, storage),
    ):
        own = [key for key, _ in walk(kinds[kind], f"{section}.")] if kind in kinds else []
        for key in chosen:
            if own and key.startswith(f"{section}.") and key not in own:
                other = next(name for name in kinds if name != kind)
                raise RlrefError(
                    f"{key} is a setting of {other}, and has no effect with {section}={kind}. "
                    f"Leave it out. The keys of {kind} are in docs/configuration.md."
                )


def _from_recipe(chosen: Flat, env_factory: Any) -> Flat:
    kind = chosen.get("agent.kind", "ppo")
    storage = chosen.get("storage.kind", STORAGE_FOR[kind])
    if storage != STORAGE_FOR[kind]:
        raise RlrefError(
            f"agent={chosen.get('agent.name', kind)} learns from storage={STORAGE_FOR[kind]}, not "
            f"storage={storage}. Leave storage out, and the agent picks its own."
        )
    _refuse_foreign_keys(chosen, kind, storage)
    env = _identify_env(chosen, env_factory)
    suite, recipe = env["env.suite"], chosen.get("recipe", "fast")
    flat: Flat = {"agent.name": kind, "agent.kind": kind, "storage.kind": storage}
    flat |= flatten(read_builtin(f"suite/{suite}") or {})
    # A user's env that happens to be called CartPole must not get CartPole's numbers.
    is_known = "env.name" in chosen or re.fullmatch(r"[\w-]*", env["env.id"] or "")
    for family in filter(None, (kind, chosen.get("agent.family"))):
        general = read_builtin(f"recipe/{recipe}/{family}/{suite}")
        if general is None:
            raise RlrefError(
                f"There is no recipe={recipe} for {family} on {suite} envs. Published settings "
                "exist for Atari alone, and the families are dqn, ppo and rainbow; use recipe=fast."
            )
        special = read_builtin(f"recipe/{recipe}/{family}/{env['env.name']}") if is_known else None
        for layer in (general, special or {}):
            variants = layer.pop("when", {})
            flat |= flatten(layer)
            for condition, numbers in variants.items():
                key, _, value = condition.partition("=")
                flat |= flatten(numbers) if str(chosen.get(key)).lower() == value else {}

    for pair in _ALTERNATIVES:
        for key, other in (pair, pair[::-1]):
            if chosen.get(key) is not None:
                flat[other] = None
    if chosen.get("agent.noisy"):
        flat["eval.epsilon"] = 0
        if not any(key.startswith("agent.epsilon.") for key in chosen):
            flat |= {"agent.epsilon.start": 0, "agent.epsilon.end": 0}
        if chosen.get("agent.noise") == "independent":
            flat.pop("agent.noise_sigma", None)  # the recipe's is on the factorised scale
    return flat | chosen | env


def _identify_env(chosen: Flat, env_factory: Any) -> Flat:
    """The env's id or game, its name and its suite."""
    from rlref.envs.identify import identify

    names = ("id", "game", "suite", "kwargs", "wrappers")
    given = {name: chosen[f"env.{name}"] for name in names if f"env.{name}" in chosen}
    if env_factory is None and not given.keys() & {"id", "game", "suite"}:
        given["id"] = (read_builtin("env/cartpole") or {})["id"]
    found = identify(
        EnvSettings(**given),
        env_factory,
        chosen.get("agent.torso", AgentSettings.torso) != AgentSettings.torso
        and not is_import_path(chosen["agent.torso"]),
    )
    flat = {f"env.{name}": value for name, value in found.items()}
    return flat | {
        key: chosen[key] for key in ("env.name", "env.sticky_action_prob") if key in chosen
    }


def _fit_to_choices(settings: Settings, chosen: set[str]) -> Settings:
    """Bends the recipe's numbers, never the user's, where a choice has made them impossible."""
    agent, storage, env = settings.agent, settings.storage, settings.env
    if isinstance(storage, RolloutSettings):
        steps_at_once = storage.rollout_steps * env.num_envs
        if "agent.batch_size" not in chosen:
            agent = replace(agent, batch_size=min(agent.batch_size, steps_at_once))
    else:
        steps_at_once = env.num_envs
    if (epsilon := getattr(agent, "epsilon", None)) and "agent.epsilon.end" not in chosen:
        agent = replace(agent, epsilon=replace(epsilon, end=min(epsilon.end, epsilon.start)))
    if "env.max_pool" not in chosen and env.frame_skip == 1:
        env = replace(env, max_pool=False)
    total_steps = -(-settings.total_steps // steps_at_once) * steps_at_once
    return replace(settings, agent=agent, env=env, total_steps=total_steps)
