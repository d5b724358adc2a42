"""Where a sweep's jobs live, and which of them are left to do. See docs/launchers.md."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from rlref.config.composition import chosen_settings
from rlref.config.resolve import resolve
from rlref.errors import refuse_if
from rlref.paths import user_path
from rlref.runs import continuation
from rlref.runs.folder import RunFolder
from rlref.runs.job import RUNS, experiment_folder, new_folder, planned_folder
from rlref.runs.tensorboard_logger import write_if_missing
from rlref.runs.user_code import UserCode
from rlref.runs.verdict import lacks_scores
from rlref.settings.identity import result_settings
from rlref.settings.rules import to_config
from rlref.sweeps.job import Outcome, SweepJob


class Planner:
    def __init__(self, config: DictConfig, fixed_keys: set[str]) -> None:
        self._config, self._fixed_keys = config, fixed_keys
        self.jobs: list[SweepJob] = []
        self.new_parent: Path | None = None  # made if the command names no place for its jobs
        self._by_run: dict[tuple[Path, str], SweepJob] = {}
        self._by_folder: dict[Path, SweepJob] = {}
        raw: Any = OmegaConf.to_container(config.hydra)
        refuse_if(
            raw["sweep"]["subdir"] != ".",
            "hydra.sweep.subdir would have no effect. To name each job's folder, put the swept "
            "keys in run_dir, as in 'run_dir=runs/${agent.name}-${seed}'.",
        )
        refuse_if(raw["job"]["chdir"], "Leave hydra.job.chdir out: jobs run in the current folder.")
        # What is the same for every job. It may ask the environment or the clock.
        fixed = {
            key: value
            for key, value in chosen_settings(config).items()
            if value is not None and not re.search(r"\$\{(?!oc\.env:|now:)", str(value))
        }
        self._fixed_run_dir, place = fixed.get("run_dir"), config.hydra.sweep.dir
        if "run_dir" in fixed:
            refuse_if(place, "run_dir and hydra.sweep.dir both name the sweep's folder. Give one.")
            place = config.run_dir
        self._parent = user_path(str(place)) if place != "" else None
        refuse_if(
            self._parent and RunFolder(self._parent).holds_run,
            f"{self._parent} holds one run, but in a sweep run_dir is the folder above the "
            "jobs' folders. Choose another, or leave out -m.",
        )
        named = experiment_folder(str(config.experiment)) if "experiment" in fixed else RUNS
        self.home = self._parent or named

    def plan(self, overrides: Sequence[str]) -> SweepJob:
        """Adds a job. Its outcome is final at once if it is refused, finished or a duplicate."""
        swept = [x.lstrip("+") for x in overrides if x.partition("=")[0] not in self._fixed_keys]
        job = SweepJob(len(self.jobs) + 1, " ".join(swept), list(overrides))
        loader = GlobalHydra.instance().config_loader()
        config = loader.load_sweep_config(self._config, job.overrides)
        config.hydra.job.num, outer = len(self.jobs), HydraConfig.instance().cfg
        HydraConfig.instance().set_config(config)  # for ${hydra:job.num} and the like
        try:
            job.outcome = self._place(job, chosen_settings(config))
        except (Exception, SystemExit) as error:  # resolving makes the user's env
            job.outcome = Outcome.of_error(error)
        finally:
            HydraConfig.instance().cfg = outer
        self.jobs.append(job)
        return job

    def remove_unused_parent(self) -> None:
        """It is empty if no job got as far as its first step."""
        if self.new_parent is not None:
            with suppress(OSError):
                self.new_parent.rmdir()
                self.new_parent = None

    def _place(self, job: SweepJob, chosen: dict[str, Any]) -> Outcome:
        if chosen.get("run_dir") == self._fixed_run_dir:
            chosen.pop("run_dir", None)
        settings = job.settings = resolve(chosen, parent=self._parent)
        code = UserCode(settings)
        if (path := planned_folder(settings, self._parent, code)) is None:
            self.new_parent = self.new_parent or new_folder("sweep")
            path = planned_folder(settings, self.new_parent)
        assert path is not None
        job.folder = path
        # Two jobs can be one run, such as noisy_dqn and dqn with agent.noisy=true.
        identity = json.dumps(result_settings(to_config(settings)), sort_keys=True)
        first = self._by_run.setdefault((path if settings.run_dir else path.parent, identity), job)
        if first is not job:
            job.same_as = first
            return Outcome("duplicate")
        owner = self._by_folder.setdefault(path, job)
        refuse_if(
            owner is not job,
            f"run_dir gives {path} to job {owner.number} too. Put every swept key in it, as in "
            "'run_dir=runs/${agent.name}-${seed}'.",
        )
        if (folder := RunFolder(path)).holds_run:
            continuation.saved_settings(folder, settings)
            result = continuation.finished_result(folder, settings, code)
            if result and not lacks_scores(folder, settings):
                write_if_missing(folder, settings, result)
                return Outcome.of_result("already finished", result)
        return Outcome()
