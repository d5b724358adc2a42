"""A saved policy's env, changed by `env.*` overrides."""

from dataclasses import replace
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from rlref.envs.identify import playable_game
from rlref.envs.make import EnvMaker
from rlref.envs.suites import TEMPLATES, id_of_game, preset_of
from rlref.errors import RlrefError, refuse_if
from rlref.settings.parsing import flatten, parse_value, to_tree, unknown_key, walk
from rlref.settings.schema import EnvSettings

_FOR_TRAINING = (
    *("name", "spec", "suite", "train_wrappers", "num_envs", "workers", "native", "restore"),
    *("clip_rewards", "episodic_life"),
)


def _value(word: str) -> Any:
    try:
        override = OverridesParser.create().parse_override(word)
    except HydraException:
        raise RlrefError(
            f"Cannot read '{word}'. Put the value in quotes: \"key='value'\"."
        ) from None
    refuse_if(override.is_sweep_override(), f"{word} lists several values. Give one.")
    return override.value()


def with_overrides(maker: EnvMaker, words: list[str]) -> EnvMaker:
    """What is typed goes over the saved `env.kwargs` and `env.eval_kwargs` alike."""
    entries, saved = dict(walk(EnvSettings, "env.")), maker.settings
    changes: dict[str, Any] = {
        "kwargs": to_tree(saved)["kwargs"] | saved.eval_kwargs,
        "eval_kwargs": {},
    }
    for word in words:
        _, name, *inner = word.lstrip("+").partition("=")[0].split(".")
        if (dotted := f"env.{name}") not in entries or (inner and not name.endswith("kwargs")):
            raise unknown_key(".".join([dotted, *inner]), list(entries))
        refuse_if(name in _FOR_TRAINING, f"{dotted} has no effect in evaluation. Leave it out.")
        if inner:
            node = changes["kwargs"]
            for part in inner[:-1]:
                node[part] = dict(node[part]) if isinstance(node.get(part), dict) else {}
                node = node[part]
            node[inner[-1]] = _value(word)
        else:
            changes[name] = parse_value(dotted, _value(word), entries[dotted])
    changed = replace(saved, **changes | _named_env(saved, changes))
    flat = flatten({"env": to_tree(changed)})
    for name in changes.keys() - {"game"}:
        if (needs := entries[f"env.{name}"].metadata.get("needs")) and not needs.holds(flat):
            raise RlrefError(f"env.{name} would have no effect: it needs {needs.words}.")
    refuse_if("auto" in (changed.action_mask, changed.batched), "Give true or false, not auto.")
    refuse_if(
        changed.action_mask != saved.action_mask,
        "env.action_mask must stay as it was in training, since it is part of the policy's input.",
    )
    refuse_if(
        maker.factory and changes.keys() & {"id", "game"},
        "Give only one of env.id, env.game and env_factory.",
    )
    changed.check_alone()
    return replace(maker, settings=changed)


def _named_env(saved: EnvSettings, changes: dict[str, Any]) -> dict[str, Any]:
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
