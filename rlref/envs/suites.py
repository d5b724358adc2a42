"""The suites that have a preset and an extra. In a preset's id, `{game}` stands for `env.game`."""

import re
from importlib import import_module
from importlib.util import find_spec

import gymnasium as gym

from rlref.errors import RlrefError, did_you_mean, missing_extra, refuse_if
from rlref.settings.keys import Flat

GAME = "{game}"
TEMPLATES = {
    "minigrid": "MiniGrid-{game}-v0",
    "minatar": "MinAtar/{game}-v1",  # with each game's own actions
    "mujoco": "{game}-v5",
}


def _require(suite: str) -> None:
    if find_spec(suite) is None:
        raise missing_extra(f"A {suite} env", suite)


def register_suite_of(env_id: str) -> None:
    """A saved run has only the id."""
    if env_id.startswith("MiniGrid-"):
        _require("minigrid")
        import_module("minigrid")
    elif env_id.startswith("MinAtar/") and "MinAtar/Breakout-v1" not in gym.registry:
        _require("minatar")
        import_module("minatar.gym").register_envs()
    elif env_id in gym.registry and _is_mujoco(env_id):
        _require("mujoco")


def _is_mujoco(env_id: str) -> bool:
    return str(gym.registry[env_id].entry_point).startswith("gymnasium.envs.mujoco")


def _games(template: str) -> dict[str, str]:
    register_suite_of(template)
    pattern = re.escape(template).replace(re.escape(GAME), "(.+)")
    ids = filter(_is_mujoco, gym.registry) if template == TEMPLATES["mujoco"] else gym.registry
    return {match[1]: name for name in ids if (match := re.fullmatch(pattern, name))}


def letters(name: str) -> str:
    """What is left of a game's name however it is spelt."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def id_of_game(template: str, game: object) -> str:
    games = _games(template)
    for name, env_id in games.items():
        if letters(str(game)) in (letters(name), letters(env_id)):
            return env_id
    hint = did_you_mean(str(game), games) or f" There are {', '.join(sorted(games))}."
    raise RlrefError(f"env.game={game} is no game of {template}.{hint}")


def preset_of(env_id: str | None, recipe: str = "fast") -> str | None:
    if recipe == "paper" and env_id and env_id in gym.registry and _is_mujoco(env_id):
        return "mujoco"  # most published scores are for earlier versions than the preset's
    for preset, template in TEMPLATES.items():
        prefix = template.partition(GAME)[0]
        if env_id and env_id.startswith(prefix) and env_id in _games(template).values():
            return preset
    return None


def with_game_in_id(chosen: Flat) -> Flat:
    """From here on, `env.game` means an Atari game."""
    if GAME not in str(template := chosen.get("env.id")):
        return chosen
    refuse_if(chosen.get("env.game") is None, "Say which env: add env.game=NAME.")
    rest = {key: value for key, value in chosen.items() if key != "env.game"}
    return rest | {"env.id": id_of_game(str(template), chosen["env.game"])}
