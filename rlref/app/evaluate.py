"""`rlref evaluate`, and the same from Python."""

import json
import logging
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import yaml

from rlref.errors import RlrefError, refuse_if
from rlref.files import require_writable, write_atomically
from rlref.overrides import Overrides, as_overrides, dotted, is_mapping
from rlref.paths import is_on_hub, split_arguments, user_path
from rlref.policy.random_state import keeping_random_state
from rlref.runs.invocation import command_line, path_argument, path_hint
from rlref.settings.given import Given, Objects
from rlref.settings.keys import key
from rlref.settings.parsing import parse
from rlref.settings.schema import MAX_EPISODES, check_baselines
from rlref.settings.trust import names_a_function, remember_choices
from rlref.units import format_count

if TYPE_CHECKING:
    from rlref.policy.policy import Policy

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EvaluateSettings:
    checkpoint: str | None = key(
        None, "A run folder, checkpoint or policy file; or `random` or `module:function`."
    )
    name: str | None = key(None, "Score every run below that folder, and keep it under this name.")
    best: bool = key(False, "Take a run's best policy, and not its last.")
    scenarios: tuple[dict[str, Any], ...] = key((), "A list or YAML file of options for `reset`.")
    baselines: tuple[str, ...] | None = key(None, "Score these too; with `name`, each run's own.")
    episodes: int = key(10, "Episodes to play, of each scenario.", low=1, high=MAX_EPISODES)
    seed: int = key(0, "Each episode's own seed follows from this.", low=0)
    deterministic: bool = key(True, "`false` samples; for DQN, that is epsilon 0.05.")
    epsilon: float = key(0.0, "Chance of a random action.", low=0, high=1)
    max_episode_steps: int | None = key(None, "Cap in steps; `null`: as in the run.", low=1)
    sticky_action_prob: float | None = key(None, "On Atari; `null`: as in the run.", low=0, high=1)
    video: str | None = key(None, "Record the episodes to this .mp4 or .gif file.")
    render: bool = key(False, "Show the episodes in a window.")
    trace: str | None = key(None, "Write each step to this .csv file.")
    output: str | None = key(None, "Write the scores and the protocol to this JSON file.")
    trust_code: bool = key(False, "Import the code that the saved files name.")

    def __post_init__(self) -> None:
        for name, ending in (("output", ".json"), ("trace", ".csv")):
            path = getattr(self, name)
            refuse_if(
                path and not path.lower().endswith(ending), f"{name}={path} must end in {ending}."
            )
        refuse_if(
            self.name and not re.fullmatch(r"(?i)(?!final$)\w[\w.-]{,99}", self.name),
            f"name={self.name} must be a plain word such as test, and not final, which is taken.",
        )
        check_baselines(self.baselines or (), "baselines")
        if self.render and self.video is not None:
            raise RlrefError("An env draws either a window or a video. Leave out render or video.")

    @property
    def shows(self) -> bool:
        return bool(self.video or self.render or self.trace)


_SYNONYMS = {
    **{f"eval.{name}": name for name in ("episodes", "epsilon", "seed", "scenarios", "baselines")},
    "eval.max_episode_steps": "max_episode_steps",
    "env.max_episode_steps": "max_episode_steps",
    "env.sticky_action_prob": "sticky_action_prob",
}


def _changes_the_env(name: str) -> bool:
    return name.partition(".")[0] == "env" and name not in _SYNONYMS


def _read(
    typed: Sequence[str], given: Mapping[str, Any], objects: Objects
) -> tuple[dict[str, Any], list[str]]:
    """The values of this command's keys, and the env's overrides. Those `given` in Python win."""
    values: dict[str, Any] = {}
    env_overrides = []
    for override in typed:
        name, equals, text = override.lstrip("+").partition("=")
        if not equals and "checkpoint" not in values and _is_subject(override):
            values["checkpoint"] = override
        elif not equals:
            hint = path_hint("checkpoint", override)
            raise RlrefError(f"'{override}' is not a setting. Write key=value, as in {hint}.")
        elif _changes_the_env(name):
            env_overrides.append(override)
        else:
            name = _SYNONYMS.get(name, name)
            values[name] = _value_of(name, text)
    for name, value in given.items():
        if _changes_the_env(name):
            env_overrides += as_overrides({name: value}, {}, objects)
        elif name != "checkpoint":
            value = os.fspath(value) if isinstance(value, os.PathLike) else value
            values[_SYNONYMS.get(name, name)] = (
                value.tolist() if hasattr(value, "tolist") else value
            )
    if isinstance(names := values.get("baselines"), list | tuple):
        values["baselines"] = [Given.by_name(each) if callable(each) else each for each in names]
    if values.setdefault("scenarios", ()):
        from rlref.config.scenarios import read_scenarios

        values["scenarios"] = read_scenarios(values["scenarios"], "scenarios")
    return values, env_overrides


def _value_of(name: str, text: str) -> Any:
    if name == "scenarios" and text.startswith(("[", "{")):  # YAML would need a space in {week:40}
        from rlref.config.other_env import parsed_override

        return parsed_override(f"{name}={text}")[1]
    if name not in ("checkpoint", "name", "video", "trace", "output") or text == "null":
        with suppress(yaml.YAMLError):
            return yaml.safe_load(text)
    return text[1:-1] if text[:1] in "'\"" and text[:1] == text[-1:] else text


def evaluate(
    overrides: "Overrides | os.PathLike[str] | Policy | Callable[[Any], Any]" = (),
    env_factory: Callable[..., Any] | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Scores a result of `train`, a path, a policy or a function. Returns what `output` holds.

    Settings are keywords, a dict, or the command line's `key=value`. With `name` and a folder of
    runs, it returns that for each run, by its path below the folder.
    """
    typed, given = [], dict(dotted(settings))
    if is_mapping(overrides):
        given = dict(dotted(overrides)) | given
    elif isinstance(overrides, Iterable) and not _is_subject(overrides):
        typed = split_arguments(overrides)  # type: ignore[arg-type]
    else:
        refuse_if("checkpoint" in given, "Say what to evaluate once: leave checkpoint out.")
        given["checkpoint"] = overrides
    objects: Objects = {}
    values, env_overrides = _read(typed, given, objects)
    parsed = parse(EvaluateSettings, values)
    if not (subject := given.get("checkpoint") or parsed.checkpoint):
        raise RlrefError(
            "Say what to evaluate: checkpoint=RUN_FOLDER, a checkpoint or a policy file."
        )
    if output := parsed.output and user_path(parsed.output).absolute():
        require_writable(output)
    is_function = callable(subject) or _names_a_function(subject)
    if is_function:
        subject = Given.by_name(subject) if callable(subject) else subject
        refuse_if(parsed.name, "name is for runs. To score a function beside them, use baselines.")
    remember_choices({"eval.baselines": parsed.baselines})
    with keeping_random_state():
        from rlref.app.scoring import Scorer  # brings in torch, which takes seconds

        scorer = Scorer(parsed, env_overrides, env_factory, objects)
        if parsed.name is not None:
            result = scorer.of_runs(subject, parsed.name)
            report = "report", path_argument(os.fspath(subject)), "--evaluation", parsed.name
            log.info(f"To compare: {command_line(*report)}")
        else:
            result = scorer.of_function(subject) if is_function else scorer.of_policy(subject)
    if output:
        write_atomically(output, json.dumps(result, indent=2) + "\n")
    return result


def _names_a_function(text: object) -> bool:
    return (text == "random" or names_a_function(text)) and not os.path.exists(str(text))


def _is_subject(text: object) -> bool:
    is_path = isinstance(text, str) and (
        is_on_hub(text) or os.path.exists(os.path.expanduser(text))
    )
    return is_path or _names_a_function(text)


def main(arguments: list[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        print("usage: rlref evaluate checkpoint=PATH [key=value ...]\n")
        for entry in fields(EvaluateSettings):
            print(f"  {f'{entry.name}={json.dumps(entry.default)}':<26}{entry.metadata['doc']}")
        print(f"  {'env.KEY=VALUE':<26}Play another env, as in env.kwargs.size=9.")
        return 0
    result = evaluate(arguments)
    if not isinstance(result.get("returns"), list):  # each run has had its line
        return 0
    returns, protocol = result["returns"], result["protocol"]
    print(
        "Returns:", " ".join(f"{score:.6g}" for score in returns[:50]), "..." * (len(returns) > 50)
    )
    print(
        f"Mean {result['mean']:.6g}, standard deviation {result['std']:.3g}, over "
        f"{format_count(len(returns), 'episode')} of {protocol['env']} ({protocol['action_mode']}, "
        f"epsilon {protocol['epsilon']:g})"
        + (f"; {result['cut']} cut short." if result["cut"] else ".")
    )
    for name, mean in result.get("info", {}).items():
        print(f"Mean {name}: {mean:.6g}")
    for name, theirs in result["baselines"].items():
        print(f"Baseline {name}: {theirs['mean']:.6g}")
    if result["truncated"]:
        cap = protocol["max_episode_steps"]
        how = f" or at the cap of {cap:,} steps" if cap else ""
        print(f"Truncated: {result['truncated']}, by the env{how}.")
    return 0
