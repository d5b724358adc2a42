"""hydra/sweeper=optuna. The plugin proposes the trials; this makes it repeatable, and reports.

A seeded sampler that is told the same scores proposes the same trials. So a repeated search goes
through its finished runs without training them, and then goes on.
"""

import math
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig

from rlref.config.request import Request
from rlref.errors import refuse_if
from rlref.runs.invocation import command_line
from rlref.runs.job import RUNS
from rlref.sweeps.job import SweepJob

_PLACES = ("experiment", "run_dir")


def is_search(config: DictConfig) -> bool:
    return bool(config.hydra.sweeper._target_.endswith(".OptunaSweeper"))


def prepare(config: DictConfig, has_ranges: bool, max_jobs: int, home: Path) -> None:
    """`home` is the folder of the experiment, if the command names one."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sweeper = config.hydra.sweeper
    if isinstance(sweeper.direction, Enum):  # the plugin's own default; the user's choice is text
        sweeper.direction = "maximize"
    refuse_if(
        sweeper.direction not in ("maximize", "minimize"),
        "hydra.sweeper.direction must be maximize or minimize: a run has one score.",
    )
    for name in ("n_trials", "n_jobs"):
        refuse_if(
            type(sweeper[name]) is not int or not 1 <= sweeper[name] <= max_jobs,
            f"hydra.sweeper.{name} must be a whole number from 1 to {max_jobs:,}.",
        )
    refuse_if(
        not (has_ranges or sweeper.search_space or sweeper.custom_search_space),
        "There is nothing to search. Add a range, as in 'agent.lr=tag(log,interval(1e-4,1e-2))'.",
    )
    refuse_if(config.eval.get("episodes") == 0, "A search needs scores: leave eval.episodes=0 out.")
    if sweeper.storage is not None and sweeper.study_name is None:
        refuse_if(
            home == RUNS,
            "A stored study needs a name to be found again: add experiment=NAME, or "
            "hydra.sweeper.study_name.",
        )
        sweeper.study_name = home.name
    # A stored study remembers its trials, and the same seed would propose its first ones again.
    if "seed" in sweeper.sampler and sweeper.sampler.seed is None and sweeper.storage is None:
        sweeper.sampler.seed = 0


def argument(item: Override) -> str:
    """The plugin takes a range to include its end, which a grid and Python leave out."""
    span: Any = item.value()
    if not item.is_range_sweep() or span.shuffle:
        return str(item.input_line)
    start, stop, step = (Decimal(str(number)) for number in (span.start, span.stop, span.step))
    count = math.ceil((stop - start) / step) if step else 0
    refuse_if(count < 1, f"{item.input_line} has no values.")
    low, high = sorted((start, start + (count - 1) * step))
    return f"{item.get_key_element()}=range({low},{high},{abs(step)})"


def worst_score(config: DictConfig) -> float:
    return math.inf if config.hydra.sweeper.get("direction") == "minimize" else -math.inf


def verdict(jobs: list[SweepJob], config: DictConfig, request: Request) -> str:
    """The best trial so far, as a command for one new run."""
    scored = [job for job in jobs if job.outcome.score is not None]
    if not scored:
        return "No trial has a score."
    choose: Any = min if worst_score(config) > 0 else max
    best = choose(scored, key=lambda job: job.outcome.score)
    arguments = [f"--config-dir={folder}" for folder in request.config_dirs]
    if request.config_file is not None:  # it may hold the sweep, which must be switched off
        arguments += [f"--config-name={request.config_file}", "hydra.mode=RUN"]
    overrides = (override.removeprefix("++") for override in best.overrides)
    arguments += [override for override in overrides if override.partition("=")[0] not in _PLACES]
    return (
        f"Best of {len(scored)}: job {best.number}, with {best.outcome.shown_score}. Luck is part "
        f"of a best score, so try it on new seeds:\n{command_line('train', *arguments)}"
    )
