"""The score that counts as solving each task: the user's, or the best-founded default."""

import math
from statistics import fmean
from typing import NamedTuple

from rlref.errors import RlrefError, did_you_mean
from rlref.report.config import show
from rlref.report.grouping import Task
from rlref.report.metrics import finite
from rlref.report.style import SMOOTHING_SHARE

_SHARE_OF_PROGRESS = 0.9


class Threshold(NamedTuple):
    score: float
    source: str


def parse_thresholds(arguments: list[str]) -> dict[str, float]:
    """Scores by env name. The empty name stands for every env."""
    scores = {}
    for argument in arguments:
        name, _, number = argument.rpartition("=")
        try:
            scores[name] = float(number)
        except ValueError:
            scores[name] = math.nan
        if not math.isfinite(scores[name]):
            raise RlrefError(
                f"--threshold {argument} is not valid: give a number, or ENV=number such as "
                "CartPole-v1=475."
            )
    return scores


def check_threshold_names(given: dict[str, float], tasks: list[Task]) -> None:
    known = {name for task in tasks for name in _names(task)}
    for name in given:
        if name and name not in known:
            raise RlrefError(
                f"--threshold names the env {name}, which no run here used."
                f"{did_you_mean(name, known)} The envs are: {', '.join(t.label for t in tasks)}."
            )


def choose_threshold(task: Task, given: dict[str, float]) -> Threshold | None:
    """None only when nothing names a threshold and no run has finished."""
    for name in (*_names(task), ""):
        if name in given:
            return Threshold(given[name], "from --threshold")
    return _from_stop_at_return(task) or _from_gymnasium(task) or _from_progress(task)


def _names(task: Task) -> list[str]:
    """What the user may call a task, the most specific name first."""
    keys = ("env.game", "env.id", "env.name")
    names = [show(run.config[key]) for key in keys for run in task.runs if run.config.get(key)]
    return list(dict.fromkeys([task.label, *names]))


def _from_stop_at_return(task: Task) -> Threshold | None:
    targets = {finite(run.config.get("stop_at_return")) for run in task.runs}
    scores = [target for target in targets if target is not None]
    if not scores:
        return None
    # A run that stopped at the lowest target had no chance to reach a higher one.
    which = "the runs'" if len(scores) == 1 else "the lowest"
    return Threshold(min(scores), f"{which} stop_at_return")


def _from_gymnasium(task: Task) -> Threshold | None:
    import gymnasium

    # A plain look-up: gymnasium.spec or make could import a module that a config file names.
    spec = gymnasium.registry.get(show(task.runs[0].config.get("env.id")))
    if spec is None or spec.reward_threshold is None:
        return None
    return Threshold(float(spec.reward_threshold), f"Gymnasium's reward_threshold for {spec.id}")


def _from_progress(task: Task) -> Threshold | None:
    means = [fmean(variant.scores) for variant in task.variants if variant.scores]
    if not means:
        return None
    starts = [
        float(run.log.episodes.smoothed(SMOOTHING_SHARE * run.steps).y[0])
        for run in task.runs
        if len(run.log.episodes)
    ]
    # Measured from the start rather than from zero, so that it suits negative scores too.
    best = max(means)
    start = min(fmean(starts), best) if starts else min(means)
    origin = "the first training returns" if starts else "the worst final mean"
    return Threshold(
        float(f"{start + _SHARE_OF_PROGRESS * (best - start):.4g}"),
        f"none is registered, so {_SHARE_OF_PROGRESS:.0%} of the way from {origin} to the best "
        "final mean",
    )
