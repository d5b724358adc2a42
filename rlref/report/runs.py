"""Reads one run folder, and says what is wrong with it."""

import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from safetensors import safe_open

from rlref.formats.upgrade import FORMAT, upgrade_config
from rlref.report.episodes import RETURN, Measure, Played, played_in
from rlref.report.metrics import Evaluation, Log, is_finite, read_log
from rlref.settings.env import FROM_PYTHON
from rlref.settings.identity import Digests, fingerprint
from rlref.settings.keys import Flat
from rlref.settings.parsing import flatten

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_OF_ALL = {"eval/return_std": "std", "eval/truncated": "truncated"}  # an evaluation's episodes


class LeftOut(Exception):
    """Says why a run counts for nothing."""


@dataclass
class Run:
    name: str  # its folder, relative to the one being reported on
    config: Flat
    log: Log = field(default_factory=Log)
    score: float | None = None  # the final evaluation's mean; only a finished run has one
    steps: float = 0.0
    device: str | None = None
    has_whole_log: bool = False
    code: Digests = field(default_factory=dict)  # empty if the run does not know its code
    flags: list[str] = field(default_factory=list)
    played: Played | None = None  # the score by episode, if there is a record of that
    baselines: dict[str, "Run"] = field(default_factory=dict)  # on the same episodes

    @property
    def agent(self) -> str:
        return show(self.config.get("agent.name") or self.config.get("agent.kind") or "agent")

    @property
    def env_names(self) -> list[str]:
        """The most telling first: the presets `gym` and `atari` each stand for many envs."""
        names = filter(None, map(self.config.get, ("env.game", "env.id", "env.name")))
        return sorted(map(show, names), key=lambda name: name == FROM_PYTHON) or ["env"]

    @property
    def stopped_early(self) -> bool:
        budget, goal = self.config.get("total_steps"), self.config.get("stop_at_return")
        return goal is not None and is_finite(budget) and self.steps < budget


def show(value: Any) -> str:
    """A setting as the command line would take it."""
    if isinstance(value, dict):
        return "{" + ",".join(sorted(f"{name}:{show(item)}" for name, item in value.items())) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(show, value)) + "]"
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    # Control characters would break a table's rows, or drive the terminal.
    return "".join(char if char.isprintable() else " " for char in str(value))


def read_run(
    folder: Path,
    name: str,
    measure: Measure = Measure(),  # noqa: B008
    more_keys: Callable[[Flat], Iterable[str]] = lambda config: (),
) -> Run:
    """Raises `LeftOut` if its settings are unknown. Lesser faults become its flags."""
    identity = {}
    if os.path.exists(folder / "run.json"):  # people copy only the files they need from a cluster
        identity = _read_tree(folder / "run.json")
        if not is_finite(version := identity.get("format")):
            raise LeftOut("run.json gives no format")
        if version > FORMAT:
            raise LeftOut(f"written by a newer rlref (format {version:g}), so upgrade to read it")
    run = Run(name, flatten(upgrade_config(_read_tree(folder / "config.yaml"))))
    if type(run.config.get("seed")) is not int:
        raise LeftOut("config.yaml gives no seed")
    if isinstance(code := identity.get("code"), dict):
        run.code = {side: parts for side, parts in code.items() if isinstance(parts, dict)}
    if identity.get("edits"):
        run.flags.append("its code was edited part of the way through; it counts under the last")
    if run.config.get("env.id") == FROM_PYTHON:  # its config may hold only a class name
        with suppress(Exception), safe_open(folder / "policy.safetensors", "numpy") as policy:
            saved = json.loads(policy.metadata()["rlref"])
            run.config["spaces"] = fingerprint({k: saved[k] for k in saved if k.endswith("_space")})
    try:
        run.log = read_log(folder / "metrics.jsonl", measure.metric, more_keys(run.config))
    except OSError as error:
        run.flags.append(f"cannot read metrics.jsonl ({error.strerror})")
    if run.log.bad_lines:
        run.flags.append(f"skipped {run.log.bad_lines:,} broken line(s) of metrics.jsonl")
    run.steps = run.log.last_step
    try:
        _apply_summary(run, folder / "summary.json", measure)
        apply_record(run, folder, measure)
    except LeftOut as error:
        run.score = None
        run.flags.append(f"{error}; left out")
    if scenarios := run.config.get("eval.scenarios"):  # short enough for a label
        run.config["eval.scenarios"] = "#" + fingerprint({"": show(scenarios)})
    return run


def _apply_summary(run: Run, path: Path, measure: Measure) -> None:
    """Raises `LeftOut` if it gives no score."""
    if not os.path.exists(path):
        raise LeftOut(f"still running or killed, at step {run.steps:,.0f}")
    summary, log = _read_tree(path), run.log
    numbers = {name: float(value) for name, value in summary.items() if is_finite(value)}
    run.steps = numbers.get("steps") or run.steps
    if summary.get("status") != "finished":
        status = show(summary.get("status") or "of unknown status")
        cause = f" ({show(summary['error'])[:200].rstrip('. ')})" if summary.get("error") else ""
        raise LeftOut(f"{status} at step {run.steps:,.0f}{cause}")
    run.score = numbers.get("eval_return")
    if run.score is None and measure.metric.startswith("eval/") and not measure.is_named:
        unevaluated = " (eval.episodes=0)" if run.config.get("eval.episodes") == 0 else ""
        raise LeftOut(f"finished without a finite final score{unevaluated}")
    if numbers.get("eval_cut") and not measure.is_named:
        run.flags.append("its score is of episodes cut at the cap, since the env is endless")
    run.device = show(summary["device"]) if summary.get("device") else None
    run.has_whole_log = log.last_step >= run.steps > 0
    if not run.has_whole_log:
        run.flags.append(
            f"its log ends at step {log.last_step:,.0f} of {run.steps:,.0f}; counted in the final "
            "score, but not in the mean curves or the time to the threshold"
        )
        log.numbers = {}
    is_unlogged = not log.evaluations or log.evaluations[-1].step < run.steps
    if measure.metric != RETURN:
        run.score = log.last_value if run.has_whole_log else None
    elif run.has_whole_log and run.score is not None and is_unlogged:
        log.evaluations.append(Evaluation(run.steps, run.score, numbers.get("wall_seconds")))


def apply_record(run: Run, folder: Path, measure: Measure) -> None:
    """A run of 0.1.0 has none of its final evaluation, and so is paired with nothing."""
    if os.path.exists(path := folder / "evaluations" / f"{measure.evaluation}.json"):
        record = _read_tree(path)
        if record.get("run_steps", run.steps) != run.steps:
            raise LeftOut(f"it has trained on since the evaluation {measure.evaluation}")
        try:
            _apply_scores(run, record, record["protocol"], measure.metric)
            for name, scores in record.get("baselines", {}).items():
                baseline = Run(show(name), {"agent.name": "baseline", "code": scores.get("code")})
                _apply_scores(baseline, scores, record["protocol"], measure.metric)
                run.baselines |= {} if baseline.score is None else {baseline.name: baseline}
            if measure.is_named:
                _take_terms(run, record)
                run.score = run.score if run.played or measure.metric in _OF_ALL else None
        except (KeyError, TypeError, ValueError, AttributeError):
            raise LeftOut(f"evaluations/{path.name} is damaged") from None
    elif measure.is_named:
        raise LeftOut(f"it has no evaluation {measure.evaluation}")
    if run.score is None:
        raise LeftOut(f"it has no final value of {show(measure.metric)}")


def _apply_scores(run: Run, scores: dict[str, Any], protocol: dict[str, Any], metric: str) -> None:
    run.log.numbers, run.log.truncated = dict(scores.get("info", {})), scores.get("truncated", 0)
    if (played := played_in(scores, protocol, metric)) is not None:
        run.played, run.score = played, float(np.nanmean(played.values))
    elif metric in _OF_ALL:
        run.score = float(scores[_OF_ALL[metric]])


def _take_terms(run: Run, record: dict[str, Any]) -> None:
    """Runs share a table by where they were evaluated. Where they trained tells them apart."""
    config, protocol, request = run.config, record["protocol"], record.get("request", {})
    trained = run.code.get("agent", {}) | run.code.get("env", {})
    run.code = {"agent": trained, "env": dict(request.get("code", {}))}
    played = {"env.kwargs": protocol["env_kwargs"], "env.wrappers": protocol["env_wrappers"]}
    if config.get("env.id") != FROM_PYTHON:
        played["env.game" if config.get("env.game") else "env.id"] = protocol["env"]
    config |= {f"trained.{key}": config.get(key) for key in played} | played
    config |= {"env.eval_kwargs": None, "env.sticky_action_prob": protocol["sticky_action_prob"]}
    config |= {
        f"eval.{key}": protocol.get(key) for key in ("scenarios", "epsilon", "deterministic")
    }
    config["eval.max_episode_steps"] = request.get("max_episode_steps") or config.get(
        "eval.max_episode_steps"
    )
    config["eval.best"] = request.get("best")


def _read_tree(path: Path) -> dict[str, Any]:
    is_yaml = path.suffix == ".yaml"
    try:
        tree = yaml.load(path.read_bytes(), _LOADER) if is_yaml else json.loads(path.read_bytes())
        if isinstance(tree, dict):
            return tree
        problem: str | None = "no settings in it" if is_yaml else "not a JSON object"
    except OSError as error:
        problem = error.strerror
    except (yaml.YAMLError, ValueError, RecursionError):
        problem = f"not valid {path.suffix[1:].upper()}"
    raise LeftOut(f"cannot read {path.name} ({problem})")
