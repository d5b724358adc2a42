"""Training, from the command line and from Python."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from rlref.config.composition import asks_for_sweep, chosen_settings, compose
from rlref.config.request import Request, parse_request
from rlref.config.resolve import resolve
from rlref.digests.code import Reading
from rlref.envs.children import leave_if_worker
from rlref.envs.specimen import Specimen
from rlref.errors import RlrefError, refuse_if
from rlref.memory.heap import freeing_what_is_left
from rlref.overrides import Overrides, as_overrides
from rlref.policy.random_state import keeping_random_state
from rlref.runs.callback import Callback
from rlref.runs.console import show_messages
from rlref.runs.folder import TrainResult, config_text
from rlref.runs.job import Job
from rlref.runs.start import run_job
from rlref.settings.given import Objects
from rlref.settings.keys import Flat
from rlref.settings.rules import to_config
from rlref.settings.schema import Settings


def train(
    overrides: Overrides = (),
    env_factory: Callable[..., Any] | None = None,
    *,
    callback: Callback | None = None,
    **settings: Any,
) -> TrainResult:
    """Trains one run. Settings are keywords, a dict, or the command line's `key=value`.

    `env_factory` makes the env in place of `env=`, and gets `env.kwargs` as its arguments.
    `callback` is given a `Progress` at each log row.
    Raises `RlrefError` for a mistake, and `Interrupted` once a signal has made it save and stop.
    """
    leave_if_worker()
    show_messages()
    refuse_if(
        callback is not None and not callable(callback),
        f"callback must be one function that takes the progress, not {callback!r:.80}.",
    )
    given = {**overrides, **settings} if isinstance(overrides, dict) else settings
    remembered = getattr(given.get("resume"), "trained_with", {})
    env_factory = env_factory or remembered.get("env_factory")
    objects = dict(remembered.get("objects", {}))
    request = parse_request(as_overrides(overrides, settings, objects))
    if request.multirun or request.show:
        raise RlrefError("rlref.train trains one run. Use a loop in Python, or the command's -m.")
    job, home = Job(env_factory, callback=callback), Path.cwd()
    with keeping_random_state(), freeing_what_is_left(), job.specimen:
        with Reading({"env_factory": env_factory}).disregarding_changes():  # it makes an env
            resolved = settings_for(request, env_factory, job.specimen, objects)
        result = run_job(resolved, job)
    return result.with_origin(home, env_factory, objects)


def train_command(arguments: list[str]) -> int:
    leave_if_worker()
    job, request = Job(), parse_request(arguments)
    config = compose(request)
    if request.show == "hydra":
        print(OmegaConf.to_yaml({"hydra": config.hydra}), end="")
    elif request.show:
        print(config_text(to_config(resolve(_chosen(config)))), end="")
    elif request.multirun or asks_for_sweep(config):
        from rlref.sweeps.sweep import run_sweep

        return run_sweep(request)
    else:
        _refuse_sweep_settings(request, config)
        with job.specimen:
            run_job(resolve(_chosen(config), specimen=job.specimen), job)
    return 0


def settings_for(
    request: Request,
    env_factory: Callable[..., Any] | None = None,
    specimen: Specimen | None = None,
    objects: Objects | None = None,
) -> Settings:
    config = compose(request)
    _refuse_sweep_settings(request, config)
    return resolve(_chosen(config), env_factory, specimen=specimen, objects=objects)


def _chosen(config: DictConfig) -> Flat:
    chosen = chosen_settings(config)
    if hydras_run_dir := OmegaConf.to_container(config.hydra.run)["dir"]:  # type: ignore[index, call-overload]
        chosen.setdefault("run_dir", hydras_run_dir)
    return chosen


def _refuse_sweep_settings(request: Request, config: DictConfig) -> None:
    idle = [
        each for each in request.overrides if each.lstrip("+").startswith(("hydra", "eval.metric"))
    ]
    if "hydra.mode=RUN" in idle:  # one run from a file that holds a sweep
        idle.remove("hydra.mode=RUN")
    elif asks_for_sweep(config) or config.hydra.sweeper.get("params"):
        idle.append("The config's sweep")
    if idle:
        raise RlrefError(f"{idle[0]} would have no effect on a single run. For a sweep, add -m.")
