"""The numbers that a run gets unless the user sets them: schema defaults, suites and recipes.

A release may change them, so each run records those it began with, and keeps them.
"""

from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from rlref.errors import refuse_if
from rlref.runs.folder import RunFolder
from rlref.runs.job import agent_and_env
from rlref.settings.agent import AgentSettings
from rlref.settings.keys import Flat
from rlref.settings.kinds import agent_kinds
from rlref.settings.parsing import entries_for, flatten, plain
from rlref.settings.schema import Settings

_PACKAGE = Path(__file__).resolve().parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
"""Inside the package in a wheel, and beside it in a checkout."""

Recipes = dict[str, dict[str, Any]]
"""Each folder of conf/, such as `recipe/fast/dqn`, with its files by name; and `defaults/KIND`."""


@cache
def _files() -> Recipes:
    found: Recipes = {}
    for path in sorted([*CONF.glob("suite/*.yaml"), *CONF.glob("recipe/*/*/*.yaml")]):
        folder = found.setdefault(path.parent.relative_to(CONF).as_posix(), {})
        folder[path.stem] = yaml.safe_load(path.read_bytes()) or {}
    return found


def current_recipes(kind: str, agent: type[AgentSettings]) -> Recipes:
    agents = agent_kinds() | {kind: agent}
    return _files() | {f"defaults/{name}": _defaults(each) for name, each in agents.items()}


def _defaults(agent: type[AgentSettings]) -> Flat:
    return {
        dotted: plain(entry.default_factory() if callable(entry.default_factory) else entry.default)
        for dotted, entry in entries_for(agent).items()
    }


def recipes_at(path: Path | None, settings: Settings) -> Recipes:
    """Those of the run in `path`; for a new run of an experiment or a sweep, of the runs beside it.

    An agent or a recipe that did not exist then has today's.
    """
    current = current_recipes(settings.agent.kind, type(settings.agent))
    if path is None:
        return current
    beside = sorted(path.parent.glob("*-seed*-*")) if settings.run_dir is None else []
    namesakes = [other for other in beside if other.name.startswith(agent_and_env(settings))]
    runs = (run for run in map(RunFolder, [path, *namesakes, *beside]) if run.holds_run)
    if (first := next(runs, None)) is None:
        return current
    recipes = current | first.read_identity()["recipes"]
    # A recorded suite may have rules for one subclass alone, and only that one's runs hold them.
    if settings.agent._target_ and "when" in (suite := recipes["suite"][settings.env.suite]):
        for run in runs:
            suite["when"] |= run.read_identity()["recipes"]["suite"][settings.env.suite].get(
                "when", {}
            )
    return recipes


def recipe_values(
    recipes: Recipes, agent: type[AgentSettings], chosen: Flat, preset: str | None, env: str
) -> Flat:
    """Defaults, the suite, each family's files (suite, preset, env), then what choices imply."""
    kind, suite = chosen["agent.kind"], chosen["env.suite"]
    recipe, family = chosen.get("recipe", "fast"), chosen.get("agent.family", agent.family)
    places = [suite, preset, env] if suite == "vector" else [suite, env]
    if recipe == "general":
        recipe, places = "fast", places[:-1]
    if suite == "cameras":
        places = ["pixels"]
    flat = dict(recipes[f"defaults/{kind}"])
    known, layers = flat | chosen, [(suite, recipes["suite"][suite])]
    if f"recipe/fast/{kind}" in recipes:
        families = [kind]
    else:  # a family such as rainbow lies over the recipe of the kind that this one extends
        bases = [name for name, base in agent_kinds().items() if issubclass(agent, base)]
        own = [] if recipe == "fast" else [kind]  # which is refused below
        families = bases if family else own
    for name in dict.fromkeys(filter(None, [*families, family])):
        files = recipes.get(f"recipe/{recipe}/{name}", {})
        choices = [key.rpartition("/")[2] for key in recipes if key.startswith("recipe/fast/")]
        layers += [(name, files[place]) for place in places if place in files]
        refuse_if(
            files.keys().isdisjoint(places),
            f"There is no recipe={recipe} for {name} on {suite} envs. Published settings exist "
            "for Atari, for PPO on MuJoCo, for PQN on MinAtar and for SAC on vectors; "
            "recipe=large is for PPO, PQN and the DQN family on Atari, BTR aside; and the "
            f"families are {', '.join(choices)}; use recipe=fast.",
        )
    of_family: Flat = {}  # written for its switches, so they count as choices in what those imply
    for name, layer in layers:
        flat |= (numbers := _numbers_of(layer, known))
        of_family |= numbers if name == family != kind else {}
    flat |= agent.with_demos if chosen.get("demos.source") else {}
    flat |= agent.implied(of_family | chosen)
    return {key: flat[key] for key in entries_for(agent) if key in flat}


def _numbers_of(layer: dict[str, Any], known: Flat) -> Flat:
    """A file's values, and then those under each `when` that holds."""
    flat = flatten({key: value for key, value in layer.items() if key != "when"})
    for conditions, numbers in layer.get("when", {}).items():
        pairs = (condition.split("=") for condition in conditions.split())
        if all(fnmatchcase(str(known.get(key)).lower(), pattern) for key, pattern in pairs):
            flat |= flatten(numbers)
    return flat
