"""Training, from the command line and from Python."""

import os
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf

from rlref.app import continuation
from rlref.app.composition import asks_for_sweep, chosen_settings, compose
from rlref.app.job import RUNS, Job, leaving_nothing_empty, new_run_folder, planned_folder
from rlref.app.request import Request, parse_request
from rlref.app.resolve import resolve
from rlref.errors import RlrefError
from rlref.runs.console import show_messages
from rlref.runs.folder import RunFolder, TrainResult
from rlref.settings.rules import to_config
from rlref.settings.schema import Settings


def train(
    overrides: Sequence[str] | str = (), env_factory: Callable[..., Any] | None = None
) -> TrainResult:
    """Trains one run, given the same words as the command line.

    `env_factory` makes the env in place of `env=`, and gets `env.kwargs` as its arguments.
    Raises `RlrefError` for a mistake, and `Interrupted` once a signal has made it save and stop.
    """
    show_messages()
    request = parse_request(shlex.split(overrides) if isinstance(overrides, str) else overrides)
    if request.multirun or request.show:
        raise RlrefError("rlref.train trains one run. Use a loop in Python, or the command's -m.")
    job = Job(env_factory)
    return run_job(settings_for(request, env_factory), job)


def train_command(words: list[str]) -> int:
    job, request = Job(), parse_request(words)
    config = compose(request)
    if request.show == "hydra":
        print(OmegaConf.to_yaml({"hydra": config.hydra}), end="")
    elif request.show:
        print(yaml.safe_dump(to_config(_resolved(config)), sort_keys=False), end="")
    elif request.multirun or asks_for_sweep(config):
        from rlref.app.sweep import run_sweep

        return run_sweep(request)
    else:
        _refuse_sweep_settings(request, config)
        run_job(_resolved(config), job)
    return 0


def settings_for(request: Request, env_factory: Callable[..., Any] | None = None) -> Settings:
    config = compose(request)
    _refuse_sweep_settings(request, config)
    return _resolved(config, env_factory)


def _resolved(config: DictConfig, env_factory: Callable[..., Any] | None = None) -> Settings:
    chosen = chosen_settings(config)
    if hydras_run_dir := OmegaConf.to_container(config.hydra.run)["dir"]:  # type: ignore[index, call-overload]
        chosen.setdefault("run_dir", hydras_run_dir)
    return resolve(chosen, env_factory)


def _refuse_sweep_settings(request: Request, config: DictConfig) -> None:
    words = [word for word in request.overrides if word.lstrip("+").startswith("hydra")]
    if asks_for_sweep(config) or config.hydra.sweeper.get("params"):
        words.append("The config's sweep")
    if words:
        raise RlrefError(f"{words[0]} would have no effect on a single run. For a sweep, add -m.")


def run_job(settings: Settings, job: Job) -> TrainResult:
    planned = planned_folder(settings)
    with job.signals, leaving_nothing_empty(planned or RUNS):
        return train_in_folder(settings, job, planned)


def train_in_folder(settings: Settings, job: Job, planned: Path | None) -> TrainResult:
    """Starts the run, continues it, or finds it finished. `job.signals` must be entered."""
    folder = RunFolder(planned or new_run_folder(settings))
    with folder.claim(created=planned is None):
        saved = continuation.saved_settings(folder, settings) if folder.holds_run else None
        if saved is not None and (result := continuation.finished_result(folder, settings)):
            return result
        # Read when torch loads. Its idle threads otherwise spin on the cores that the envs need.
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
        from rlref.app.run import Run  # brings in torch, which takes seconds

        return Run(settings, saved, folder, job).train()
