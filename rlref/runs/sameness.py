"""How the settings of a request differ from those of a saved run."""

from rlref.formats.keys import as_format_2_held
from rlref.settings.given import objects_in
from rlref.settings.identity import result_settings
from rlref.settings.keys import Flat
from rlref.settings.parsing import flatten
from rlref.settings.rules import to_config
from rlref.settings.schema import Settings


def as_once_saved(settings: Settings) -> Flat:
    """The config that format 2 had for these settings."""
    env = settings.env
    arguments = [
        settings.agent.kwargs,
        env.kwargs,
        env.eval_kwargs,
        env.wrappers,
        env.train_wrappers,
    ]
    objects = {text: given.value for text, given in objects_in(arguments).items()}
    return as_format_2_held(flatten(to_config(settings)), objects)


def differing(before: Flat, requested: Settings, may_be_older: bool) -> list[str]:
    """The keys that change the result, among those that both have."""
    now = flatten(to_config(requested))
    older = as_once_saved(requested) if may_be_older else now
    unknown = set()
    if not (before.get("init_weights") and requested.init_weights):  # their paths must do
        unknown.add("init_weights")
    if not (before.get("demos.digest") and requested.demos.digest):
        unknown.add("demos.digest")
    if before.get("env.spec") is None:  # nothing is known of the factory's env
        unknown.add("env.spec")
    shared = (before.keys() & now) - unknown
    keys = result_settings(before) | result_settings(now)
    if "demos.digest" in unknown:
        keys["demos.source"] = None
    return [key for key in keys if key in shared and before[key] not in (now[key], older[key])]
