"""Sweeps, through Hydra's sweepers and launchers."""

from omegaconf import DictConfig

from rlref.app.api import run_job
from rlref.app.composition import chosen_settings, open_hydra
from rlref.app.job import RUNS, Job
from rlref.app.request import Request
from rlref.app.resolve import resolve


def _task(config: DictConfig) -> float | None:
    return run_job(resolve(chosen_settings(config)), Job()).eval_return


def run_sweep(request: Request) -> int:
    with open_hydra(request) as (hydra, primary):
        hydra.multirun(primary, _task, [f"hydra.sweep.dir={RUNS / '.sweeps'}", *request.overrides])
    return 0
