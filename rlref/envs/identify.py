"""Working out which env the settings mean, and which suite it belongs to."""

import os
import re
from contextlib import chdir, closing
from dataclasses import replace

from gymnasium.spaces import Box

from rlref.envs.batched import vector_mask_source
from rlref.envs.first_env import FirstEnv
from rlref.envs.lookup import EnvFactory, atari_game, registered_spec
from rlref.envs.make import EnvMaker, IsBatched
from rlref.envs.masks import NO_MASK, mask_source
from rlref.envs.specs import spec_text
from rlref.envs.wrappers import Env, KeptKeys
from rlref.errors import RlrefError, refuse_if
from rlref.plugins import is_import_path
from rlref.settings.parsing import entries_for
from rlref.settings.schema import FROM_PYTHON, AgentSettings, EnvSettings, Flat
from rlref.spaces import (
    Actions,
    Observations,
    board_layout,
    image_layout,
    is_coded_board,
    is_pixels,
)

DEFAULT_ID = "CartPole-v1"
LAYOUT_KEYS = {"agent.boards": False, "agent.board_codes": 0, "agent.ragged_actions": False}
"""Each is off unless the env has what it needs, so that other runs keep their identity."""
_LAYOUT_NEEDS = {
    "agent.boards": "a small board",
    "agent.board_codes": "a small board of whole numbers that is not taken for a picture",
    "agent.ragged_actions": "choices of unequal widths",
}
# ale-py ships their ROMs, but its emulator ends the process on loading one.
_TWO_PLAYER_GAMES = ("combat", "joust", "maze_craze", "warlords")


def identify(
    chosen: Flat, factory: EnvFactory | None, agent: type[AgentSettings]
) -> tuple[Flat, str]:
    """The env's id or game, name and suite; and the name of the recipe file that was tuned on it.

    Also refuses the chosen keys that would have no effect on this env.
    """
    names = ("id", "game", "suite", "kwargs", "wrappers", "obs_keys", "batched")
    given = {name: chosen[f"env.{name}"] for name in names if f"env.{name}" in chosen}
    if factory is None and not given.keys() & {"id", "game", "suite"}:
        given["id"] = DEFAULT_ID
    with chdir(os.getcwd()):  # the env, or its module, may move to its simulator's folder
        found, tuned, layouts = _identify(EnvSettings(**given), factory, chosen, agent)
    found.setdefault("batched", False)
    refuse_if(
        given.get("batched") is True and not found["batched"],
        "Atari has its own vector env: leave env.batched out.",
    )
    mask_source = found.pop("mask_source", None)
    refuse_if(chosen.get("env.action_mask") is True and not mask_source, NO_MASK)
    if not mask_source:
        found["action_mask"] = False
    refuse_if(
        mask_source
        and "agent.ragged_actions" in layouts
        and chosen.get("agent.ragged_actions") is False,
        "Action masks need agent.ragged_actions=true. Leave it out.",
    )
    flat = {f"env.{name}": value for name, value in found.items()}
    flat |= {key: chosen[key] for key in ("env.name", "env.sticky_action_prob") if key in chosen}
    for key in sorted(LAYOUT_KEYS.keys() & entries_for(agent).keys() - layouts):
        refuse_if(
            chosen.get(key),
            f"{key} would have no effect: it needs {_LAYOUT_NEEDS[key]}. Leave it out.",
        )
        flat[key] = LAYOUT_KEYS[key]
    return flat, flat["env.name"] if tuned else ""


def _identify(
    given: EnvSettings, factory: EnvFactory | None, chosen: Flat, agent: type[AgentSettings]
) -> tuple[Flat, bool, set[str]]:
    sources = [given.id, given.game, factory]
    example = "env.game=qbert" if given.suite == "atari" else "env.id=my_module:MyEnv-v0"
    refuse_if(sources.count(None) == 3, f"Say which env: add, for example, {example}.")
    refuse_if(
        sources.count(None) < 2,
        "More than one env is named. Give only one of: a preset, env=gym with env.id, "
        "env=atari with env.game, or (in Python) env_factory.",
    )
    found: Flat = {"id": FROM_PYTHON if factory else given.id, "game": given.game}
    spec = registered_spec(given.id) if given.id else None
    is_atari_id = spec is not None and spec.entry_point == "ale_py.env:AtariEnv"
    if spec is not None and is_atari_id:
        arguments = spec.kwargs | given.kwargs
        game = playable_game(arguments["game"])
        if arguments.get("obs_type") != "ram":
            # Whatever skipping the id has is done by the stack instead, and so not twice.
            sticky = arguments["repeat_action_probability"]
            found = {"id": None, "game": game, "sticky_action_prob": sticky}
    for_boxes = [
        key
        for key, entry in entries_for(agent).items()
        if entry.metadata.get("box_actions") and chosen.get(key, entry.default) != entry.default
    ]
    if found["game"] is not None:
        game = playable_game(found["game"])
        found |= {"game": game, "name": game, "suite": "atari"}
        if not for_boxes and not given.wrappers and given.obs_keys is None:
            return found, True, set()
    elif given.suite == "atari":
        raise RlrefError("env=atari takes env.game, such as env.game=qbert. Otherwise use env=gym.")

    maker = EnvMaker(replace(given, id=found["id"], game=found["game"]), factory)
    env, facts = _open(maker, chosen)
    found |= facts
    with closing(env):
        if found["game"] is not None and not for_boxes:
            return found, True, set()
        leaves = Observations(env.observation_space).leaves
        ragged = Actions(env.action_space).ragged  # and refuses what is not supported
        pixels, has_boxes = is_pixels(env.observation_space), isinstance(env.action_space, Box)
        looks_as_tuned = not is_atari_id and pixels == is_pixels(
            getattr(env.unwrapped, "observation_space", env.observation_space)
        )
        base = env.batched.vector if isinstance(env, FirstEnv) else env
        label = given.id or type(base.unwrapped).__name__
        if found["batched"] and pixels:
            found["image_size"] = chosen.get("env.image_size")  # it is taken as it comes
        if factory is not None:
            found["spec"] = chosen.get("env.spec") or spec_text(env)
    for key in for_boxes:
        refuse_if(not has_boxes, f"{key} would have no effect: it needs Box actions. Leave it out.")
    torso = chosen.get("agent.torso", agent.torso)
    built_in = not is_import_path(torso)
    coded = built_in and not pixels and any(is_coded_board(leaf.space) for leaf in leaves)
    takes_boards = torso == "compact" or coded or not (built_in or pixels)
    boards = (built_in or not pixels) and any(
        board_layout(leaf.space)
        and (takes_boards or board_layout(leaf.space) != image_layout(leaf.space))
        for leaf in leaves
    )
    layouts = {key for key, has in zip(LAYOUT_KEYS, (boards, coded, ragged), strict=True) if has}
    refuse_if(
        torso not in (agent.torso, "compact")  # a saved config says compact, whatever its env
        and built_in
        and not (boards and chosen.get("agent.boards", True))
        and not any(image_layout(leaf.space) for leaf in leaves),
        "agent.torso would have no effect: this env shows no image. See agent.hidden.",
    )
    name = re.sub(r"-v\d+$", "", re.split(r"[:/.]", label)[-1]).lower()
    suite = given.suite if given.suite != "auto" else "pixels" if pixels else "vector"
    # A user's env that happens to be called CartPole must not get CartPole's numbers.
    tuned = looks_as_tuned and re.fullmatch(r"[\w-]*", found["id"] or "") is not None
    return {"name": name, "suite": suite} | found, tuned or "env.name" in chosen, layouts


def _open(maker: EnvMaker, chosen: Flat) -> tuple[Env, Flat]:
    """The env, and what it has shown: whether it is a vector env, its size, and its mask."""
    looks_for_mask, size = chosen.get("env.action_mask") is not False, maker.size_parameter()
    needs_size = size is not None and size.default is size.empty
    if maker.settings.batched is False or not (maker.settings.batched is True or needs_size):
        try:
            env = maker.make_bare()
        except IsBatched:
            if maker.settings.batched is False:
                raise
        else:
            beneath = env.env if isinstance(env, KeptKeys) else env
            return env, {"batched": False, "mask_source": looks_for_mask and mask_source(beneath)}
    maker = maker.but(batched=True)
    batched = maker.make_batched(2)
    facts: Flat = {
        "batched": True,
        "mask_source": looks_for_mask and vector_mask_source(batched.vector),
    }
    if (size := maker.size_parameter()) is None:
        facts["num_envs"] = batched.num_envs
        if chosen.get("env.num_envs", batched.num_envs) != batched.num_envs:
            batched.close()
            raise RlrefError(
                f"env.num_envs={chosen['env.num_envs']}, but the vector env has {batched.num_envs}."
                " Leave env.num_envs out, or let what makes the env take the argument num_envs."
            )
    elif isinstance(size.default, int) and size.default > 1 and "env.num_envs" not in chosen:
        facts["num_envs"] = size.default
    return FirstEnv(batched, raw_rewards=False), facts


def playable_game(name: str) -> str:
    game = atari_game(name)
    refuse_if(
        game in _TWO_PLAYER_GAMES,
        f"The Atari game {game} is for two players, and rlref trains one. Choose another game.",
    )
    return game
