"""Working out which env the settings mean, and which suite it belongs to."""

import re
from contextlib import closing
from dataclasses import replace
from typing import Any

from rlref.envs.lookup import FROM_PYTHON, EnvFactory, atari_game, registered_spec
from rlref.envs.make import EnvMaker
from rlref.errors import RlrefError
from rlref.settings.schema import EnvSettings
from rlref.spaces import Actions, Observations, image_layout, is_pixels


def identify(given: EnvSettings, factory: EnvFactory | None, needs_image: bool) -> dict[str, Any]:
    """The env's `id`, `game`, `name` and `suite`, and the stickiness that an Atari id implies."""
    sources = [given.id, given.game, factory]
    if sources.count(None) == 3:
        example = "env.game=qbert" if given.suite == "atari" else "env.id=my_module:MyEnv-v0"
        raise RlrefError(f"Say which env: add, for example, {example}.")
    if sources.count(None) < 2:
        raise RlrefError(
            "More than one env is named. Give only one of: a preset, env=gym with env.id, "
            "env=atari with env.game, or (in Python) env_factory."
        )
    found: dict[str, Any] = {"id": FROM_PYTHON if factory else given.id, "game": given.game}
    spec = registered_spec(given.id) if given.id else None
    if spec is not None and spec.entry_point == "ale_py.env:AtariEnv":
        arguments = spec.kwargs | given.kwargs
        if arguments.get("obs_type") != "ram":
            # Whatever skipping the id has is done by the stack instead, and so not twice.
            sticky = arguments["repeat_action_probability"]
            found = {"id": None, "game": arguments["game"], "sticky_action_prob": sticky}
    if found["game"] is not None:
        game = atari_game(found["game"])
        return found | {"game": game, "name": game, "suite": "atari"}

    if given.suite == "atari":
        raise RlrefError("env=atari takes env.game, such as env.game=qbert. Otherwise use env=gym.")
    with closing(EnvMaker(replace(given, id=found["id"]), factory).make_bare()) as env:
        leaves = Observations(env.observation_space).leaves
        Actions(env.action_space)  # refuses what is not supported
        suite = "pixels" if is_pixels(env.observation_space) else "vector"
        label = given.id or type(env.unwrapped).__name__
    if needs_image and not any(image_layout(leaf.space) for leaf in leaves):
        raise RlrefError(
            "agent.torso would have no effect: this env shows no image. See agent.hidden."
        )
    name = re.sub(r"-v\d+$", "", re.split(r"[:/.]", label)[-1]).lower()
    return found | {"name": name, "suite": suite if given.suite == "auto" else given.suite}
