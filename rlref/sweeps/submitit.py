"""hydra/launcher=slurm, and submitit_local. Submitting and requeueing are submitit's."""

import logging
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from rlref.errors import refuse_if
from rlref.sweeps.job import SweepJob
from rlref.sweeps.launch import Dispatcher, live_children
from rlref.units import format_count

log = logging.getLogger(__name__)

SQUEUE_SECONDS = 15.0


class Submitit(Dispatcher):
    @property
    def logs(self) -> Path:
        return self.task.notes / ".submitit"

    def why_lost(self, job: SweepJob) -> str:
        return f"{super().why_lost(job)} See the logs in {self.logs}."

    def run(self, jobs: list[SweepJob]) -> None:
        log.info(f"Submitting {format_count(len(jobs), 'job')}, with the output in {self.logs}.")
        super().run(jobs)

    def check(self) -> None:
        params = self.launcher.params
        refuse_if(
            params["submitit_folder"] != f"{self.task.notes}/.submitit/%j",
            "Leave hydra.launcher.submitit_folder out; run_dir moves the logs.",
        )
        refuse_if(
            params["nodes"] * params["tasks_per_node"] != 1,
            "A job is one process: leave nodes and tasks_per_node at 1.",
        )


class Local(Submitit):
    def launch(self, jobs: list[SweepJob]) -> None:
        self.task.parallel_jobs, self.task.requeue = len(jobs), _requeue
        if self.launcher.params.get("gpus_per_node") is None:  # submitit then hides every card
            self.task.variables = {"CUDA_VISIBLE_DEVICES": os.getenv("CUDA_VISIBLE_DEVICES")}
        # Its controllers would answer Ctrl-C by killing the jobs.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        super().launch(jobs)

    def is_busy(self, jobs: list[SweepJob], launching: bool) -> bool:
        return launching or bool(live_children())


class Slurm(Submitit):
    survived_signals = (signal.SIGHUP,)

    def check(self) -> None:
        super().check()
        refuse_if(
            shutil.which("sbatch") is None,
            "There is no sbatch here. Start the sweep on the cluster's login node, or try it "
            "with hydra/launcher=submitit_local.",
        )

    def run(self, jobs: list[SweepJob]) -> None:
        self.task.requeue, self._earlier_ids = _requeue_under_slurm, self._ids()
        self._asked_at, self._cancelled = time.monotonic(), False
        super().run(jobs)

    def _ids(self) -> set[str]:
        return {path.name.partition("_")[0] for path in self.logs.glob("[0-9]*")}

    def is_busy(self, jobs: list[SweepJob], launching: bool) -> bool:
        # submitit's thread must be left to finish writing the jobs' files.
        if not (ids := self._ids() - self._earlier_ids) or all(j.outcome.is_final for j in jobs):
            return launching
        if self.signals.received == signal.SIGHUP:
            log.info("The terminal is gone. The jobs go on under Slurm.")
            return False
        if self.stop_signal is not None and not self._cancelled:
            _ask("scancel", "--state=PENDING", *ids)
            self._cancelled = True
        if time.monotonic() - self._asked_at < (1 if self._cancelled else SQUEUE_SECONDS):
            return True
        self._asked_at = time.monotonic()
        # Not submitit's sacct, which needs an accounting database that not every site has.
        queued = _ask("squeue", "--noheader", "--all", "--format=%F", f"--user={os.getuid()}")
        return queued is None or not ids.isdisjoint(queued)


def _ask(*command: str) -> list[str] | None:
    """The words of the answer; None if Slurm gave none."""
    try:
        return subprocess.check_output(
            command, stderr=subprocess.PIPE, text=True, timeout=60
        ).split()
    except (OSError, subprocess.SubprocessError):
        return None


def _requeue() -> None:
    """Hands over to submitit's handler, now that the run is saved. Leaves no result behind."""
    signal.raise_signal(signal.Signals["SIG" + os.getenv("SUBMITIT_PREEMPT_SIGNAL", "USR2")])


def _requeue_under_slurm() -> None:
    job = os.environ["SLURM_JOB_ID"]
    if "SLURM_ARRAY_TASK_ID" in os.environ:  # an array's last task has the whole array's id
        job = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    # It still runs after a mere warning: of the time limit, or of a pre-emption's grace time.
    if _ask("squeue", "--noheader", "--format=%T", f"--jobs={job}") not in (None, ["RUNNING"]):
        sys.exit(1)  # Slurm has requeued it itself, or it was cancelled and must stay so
    _requeue()
