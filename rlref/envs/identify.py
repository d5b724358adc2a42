"""Working out which env the settings mean, and which suite it belongs to."""

import os
import re
from contextlib import chdir, suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

from gymnasium.spaces import Box
from gymnasium.vector import VectorEnv

from rlref.envs import children, contract
from rlref.envs.lookup import EnvFactory, atari_game, registered_spec, unversioned
from rlref.envs.make import EnvMaker, closing_on_error
from rlref.envs.masks import NO_MASK, has_mask
from rlref.envs.specimen import Specimen
from rlref.envs.specs import spec_text
from rlref.envs.wrappers import Env, Info, is_users_own, wrappers_of
from rlref.errors import RlrefError, refuse_if
from rlref.plugins import is_import_path
from rlref.settings.agent import AgentSettings
from rlref.settings.env import FROM_PYTHON, EnvSettings
from rlref.settings.keys import Flat
from rlref.settings.parsing import entries_for
from rlref.spaces import (
    Actions,
    Observations,
    board_layout,
    image_layout,
    is_coded_board,
    is_pixels,
)
from rlref.spaces.images import is_camera

DEFAULT_ID = "CartPole-v1"
# ale-py ships their ROMs, but its emulator ends the process on loading one.
_TWO_PLAYER_GAMES = ("combat", "joust", "maze_craze", "warlords")
_FOR_BUILDING = (
    *("id", "game", "suite", "kwargs", "wrappers", "obs_keys", "batched"),
    *("max_episode_steps", "reset_first"),
)


def identify(
    chosen: Flat,
    factory: EnvFactory | None,
    agent: type[AgentSettings],
    specimen: Specimen | None = None,
) -> tuple[Flat, str]:
    """The settings that follow from the env, and the name of the recipe file that was tuned on it.

    Also refuses the chosen keys that would have no effect on this env. An env that was built to
    find out stays open in `specimen`, if there is one.
    """
    # The env, or its module, may move to its simulator's folder.
    with chdir(os.getcwd()), Specimen() as own:
        return _identify(chosen, factory, agent, specimen or own)


def _identify(
    chosen: Flat, factory: EnvFactory | None, agent: type[AgentSettings], specimen: Specimen
) -> tuple[Flat, str]:
    values = {name: chosen[f"env.{name}"] for name in _FOR_BUILDING if f"env.{name}" in chosen}
    if factory is None and not values.keys() & {"id", "game", "suite"}:
        values["id"] = DEFAULT_ID
    given, env = EnvSettings(**values), None
    found, tuned = _from_the_name(given, factory)
    for_boxes = [
        key
        for key, entry in entries_for(agent).items()
        if entry.metadata.get("box_actions") and chosen.get(key, entry.default) != entry.default
    ]
    if not found["game"] or for_boxes or given.wrappers or given.obs_keys is not None:
        maker = EnvMaker(replace(given, id=found["id"], game=found["game"]), factory)
        with specimen.noting_files(maker):
            env, shown = _look_at(maker, chosen, specimen)
        found = shown | found
        # A recipe that was tuned on vectors is not for pixels made of them, nor the reverse.
        inmost = getattr(env.unwrapped, "observation_space", env.observation_space)
        tuned = tuned and is_pixels(inmost) == is_pixels(env.observation_space)
        if for_boxes and not Actions(env.action_space).numbers:
            key = for_boxes[0]
            raise RlrefError(f"{key} would have no effect: it needs Box actions. Leave it out.")
    found.setdefault("batched", False)
    refuse_if(
        given.batched is True and not found["batched"],
        "Atari has its own vector env: leave env.batched out.",
    )
    if not found.pop("has_mask", False):
        refuse_if(chosen.get("env.action_mask") is True, NO_MASK)
        found["action_mask"] = False
    flat = {f"env.{name}": value for name, value in found.items()}
    flat |= {key: chosen[key] for key in ("env.name", "env.sticky_action_prob") if key in chosen}
    flat |= _board_settings(None if found["game"] else env, chosen, agent)
    return flat, flat["env.name"] if tuned or found["game"] or "env.name" in chosen else ""


def _from_the_name(given: EnvSettings, factory: EnvFactory | None) -> tuple[Flat, bool]:
    """The id or the game, and whether a recipe file of that name would be meant for this env."""
    named = [source for source in (given.id, given.game, factory) if source is not None]
    example = "env.game=qbert" if given.suite == "atari" else "env.id=my_module:MyEnv-v0"
    refuse_if(not named, f"Say which env: add, for example, {example}.")
    refuse_if(
        len(named) > 1,
        "More than one env is named. Give only one of: a preset, env=gym with env.id, "
        "env=atari with env.game, or (in Python) env_factory.",
    )
    if given.game is not None:
        return _atari(given.game), True
    spec = registered_spec(given.id) if given.id else None
    is_atari_id = spec is not None and spec.entry_point == "ale_py.env:AtariEnv"
    if spec is not None and is_atari_id:
        arguments = spec.kwargs | given.kwargs
        found = _atari(arguments["game"])
        if arguments.get("obs_type") != "ram":
            # Whatever skipping the id has is done by the stack instead, and so not twice.
            return found | {"sticky_action_prob": arguments["repeat_action_probability"]}, True
    refuse_if(
        given.suite == "atari",
        "env=atari takes env.game, such as env.game=qbert. Otherwise use env=gym.",
    )
    # A user's env that happens to be called CartPole must not get CartPole's numbers.
    tuned = not is_atari_id and re.fullmatch(r"[\w-]+", given.id or "") is not None
    return {"id": given.id or FROM_PYTHON, "game": None}, tuned


def _atari(name: str) -> Flat:
    game = playable_game(name)
    return {"id": None, "game": game, "name": game, "suite": "atari"}


def playable_game(name: str) -> str:
    game = atari_game(name)
    refuse_if(
        game in _TWO_PLAYER_GAMES,
        f"The Atari game {game} is for two players, and rlref trains one. Choose another game.",
    )
    return game


def _look_at(maker: EnvMaker, chosen: Flat, specimen: Specimen) -> tuple[Env, Flat]:
    """The env, which `specimen` now holds, and the settings that it shows."""
    given, size = maker.settings, maker.size_parameter()
    if given.batched == "auto" and size is not None and size.default is size.empty:
        maker = maker.but(batched=True)
    before = children.footprint_bytes()
    built = maker.build()
    batched = isinstance(built.env, VectorEnv)
    grown = max(0, children.footprint_bytes() - before)
    built = built._replace(nbytes=grown // (built.env.num_envs if batched else 1))
    maker = maker.but(batched=batched)
    with closing_on_error(built), chdir(built.folder):
        first_info, changes_spaces = _first_reset(built.env)
    if changes_spaces and not given.reset_first:  # its wrappers have read the old ones
        built.close()
        return _look_at(maker.but(reset_first=True), chosen, specimen)
    env = maker.make_bare(built=built)
    specimen.keep(maker, built)

    leaves = Observations(env.observation_space).leaves  # these two refuse what is not supported
    Actions(env.action_space)
    suite = "cameras" if any(is_camera(leaf.space) for leaf in leaves) else "vector"
    suite = "pixels" if is_pixels(env.observation_space) else suite
    label = type(built.env.unwrapped).__name__ if maker.factory else str(given.id)
    found: Flat = {
        "name": unversioned(re.split(r"[:/.]", label)[-1]),
        "suite": given.suite if given.suite != "auto" else suite,
        "batched": batched,
    }
    if maker.settings.reset_first:
        found["reset_first"] = True
    if chosen.get("env.action_mask") is not False:
        with chdir(built.folder):
            found["has_mask"] = has_mask(built.env, first_info)
        if found["has_mask"] is False and _is_unknown(built.env):
            found["mask_guard"] = chosen.get("env.mask_guard", True)
    if maker.factory is not None:
        found["spec"] = chosen.get("env.spec") or spec_text(env)
    if batched and suite != "vector":
        found["image_size"] = chosen.get("env.image_size")  # it is taken as it comes
    if batched and (size := maker.size_parameter()) is None:
        found["num_envs"] = count = built.env.num_envs
        refuse_if(
            chosen.get("env.num_envs", count) != count,
            f"env.num_envs={chosen.get('env.num_envs')}, but the vector env has {count}. Leave "
            "env.num_envs out, or let what makes the env take the argument num_envs.",
        )
    elif batched and size and isinstance(size.default, int) and size.default > 1:
        found["num_envs"] = chosen.get("env.num_envs", size.default)
    return env, found


def _is_unknown(env: Any) -> bool:
    layers = (*wrappers_of(env), env.unwrapped)
    return isinstance(env, VectorEnv) or any(map(is_users_own, layers))


def _first_reset(env: Any) -> tuple[Info, bool]:
    """Its info, and whether it changes the spaces, as highway-env's does after `configure`."""
    if not _is_unknown(env) and isinstance(env.action_space, Box):
        return {}, False
    info, layers = {}, (env, env.unwrapped)
    before = deepcopy([contract.spaces_of(layer) for layer in layers])
    with suppress(Exception):  # the env's check has the message for that
        info = dict(env.reset()[1])
    for layer, spaces in zip(layers, before, strict=True):
        with suppress(RlrefError):  # a space that only its wrapper makes usable
            if contract.changed_space(spaces, contract.spaces_of(layer)):
                return info, True
    return info, False


def _board_settings(env: Env | None, chosen: Flat, agent: type[AgentSettings]) -> Flat:
    """Each is off unless the env has what it needs, so that other runs keep their identity."""
    boards = coded = False
    if env is not None:
        parts = [leaf.space for leaf in Observations(env.observation_space).leaves]
        pixels, torso = is_pixels(env.observation_space), chosen.get("agent.torso", agent.torso)
        built_in = not is_import_path(torso)
        coded = built_in and not pixels and any(map(is_coded_board, parts))
        takes_boards = torso == "compact" or coded or not (built_in or pixels)
        boards = (built_in or not pixels) and any(
            board_layout(part) and (takes_boards or board_layout(part) != image_layout(part))
            for part in parts
        )
        shows_image = any(map(image_layout, parts)) or (boards and chosen.get("agent.boards", True))
        refuse_if(
            # A saved config says compact, whatever its env.
            built_in and torso not in (agent.torso, "compact") and not shows_image,
            "agent.torso would have no effect: this env shows no image. See agent.hidden.",
        )
    whole_numbers = "a small board of whole numbers that is not taken for a picture"
    switched_off: Flat = {}
    for key, shown, off, needs in (
        ("agent.board_codes", coded, 0, whole_numbers),
        ("agent.boards", boards, False, "a small board"),
    ):
        if not shown:
            refuse_if(
                chosen.get(key), f"{key} would have no effect: it needs {needs}. Leave it out."
            )
            switched_off[key] = off
    return switched_off
