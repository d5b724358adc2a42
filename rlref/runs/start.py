"""Starting a run, continuing it, or finding it finished. Torch is imported only to train."""

import os
from pathlib import Path

from rlref.runs import continuation
from rlref.runs.console import quietly
from rlref.runs.folder import RunFolder, TrainResult
from rlref.runs.job import RUNS, Job, leaving_nothing_empty, new_run_folder, planned_folder
from rlref.runs.recipes import recipes_at
from rlref.runs.tensorboard_logger import require_tensorboard, write_if_missing
from rlref.settings.schema import Settings


def run_job(settings: Settings, job: Job) -> TrainResult:
    planned = planned_folder(settings)
    with job.signals, leaving_nothing_empty(planned or RUNS):
        return train_in_folder(settings, job, planned)


def train_in_folder(settings: Settings, job: Job, planned: Path | None) -> TrainResult:
    """Starts the run, continues it, or finds it finished. `job.signals` must be entered."""
    if settings.log.tensorboard:
        require_tensorboard()
    folder = RunFolder(planned or new_run_folder(settings))
    with quietly(settings.log.quiet), folder.claim(created=planned is None):
        saved = continuation.saved_settings(folder, settings) if folder.holds_run else None
        if saved is not None and job.env_factory is not None and settings.resume is None:
            continuation.warn_of_factory(folder, saved)
        if saved is not None and (result := continuation.finished_result(folder, settings)):
            write_if_missing(folder, settings, result)
            return result
        identity = folder.read_identity()
        if saved is None:
            identity["recipes"] = recipes_at(planned, settings)
        # Read when torch loads. Its idle threads otherwise spin on the cores that the envs need.
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
        from rlref.runs.ending import train_to_end  # brings in torch, which takes seconds

        return train_to_end(settings, saved, folder, job, identity)
