"""Training, from the command line and from Python."""

import os
import shlex
from collections.abc import Callable, Sequence
from typing import Any

import yaml
from omegaconf import OmegaConf

from rlref.app import continuation
from rlref.app.composition import chosen_settings, compose
from rlref.app.job import Job, new_run_folder, planned_folder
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
    if request.multirun and not request.show:
        from rlref.app.sweep import run_sweep

        return run_sweep(request)
    if request.show == "hydra":
        print(OmegaConf.to_yaml({"hydra": compose(request).hydra}), end="")
    elif request.show:
        print(yaml.safe_dump(to_config(settings_for(request)), sort_keys=False), end="")
    else:
        run_job(settings_for(request), job)
    return 0


def settings_for(request: Request, env_factory: Callable[..., Any] | None = None) -> Settings:
    for word in request.overrides:
        if word.lstrip("+").startswith("hydra") and not request.show:
            raise RlrefError(f"{word} would have no effect on a single run. For a sweep, add -m.")
    return resolve(chosen_settings(compose(request)), env_factory)


def run_job(settings: Settings, job: Job) -> TrainResult:
    """Starts the run, continues it, or finds it finished."""
    planned = planned_folder(settings, job.parent)
    folder = RunFolder(planned or new_run_folder(settings))
    with job.signals, folder.claim(created=planned is None):
        saved = continuation.saved_settings(folder, settings) if folder.holds_run else None
        if saved is not None and (result := continuation.finished_result(folder, settings)):
            return result
        # Read when torch loads. Its idle threads otherwise spin on the cores that the envs need.
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
        from rlref.app.run import Run  # brings in torch, which takes seconds

        return Run(settings, saved, folder, job).train()
