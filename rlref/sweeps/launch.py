"""Running jobs through a Hydra launcher, and following them while they run.

Launchers say nothing until all their jobs are over, and give up when one process dies. So the
launcher gets a thread, and this one reads what the jobs post.
"""

import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar

import psutil

from rlref.errors import RlrefError
from rlref.runs.signals import StopSignals
from rlref.sweeps.job import POLL_SECONDS, Outcome, SweepJob, Task

DIED = "Its process died without a word: it was killed, ran out of memory or crashed"


@dataclass
class Dispatcher:
    """For any launcher that runs jobs in other processes."""

    launcher: Any
    task: Task
    announce: Callable[[SweepJob], None]
    signals: StopSignals = field(default_factory=StopSignals)
    cleanup: ExitStack = field(default_factory=ExitStack)  # closed at the sweep's end
    survived_signals: ClassVar[tuple[int, ...]] = ()  # they end the sweep, but not its jobs

    @property
    def stop_signal(self) -> int | None:
        return self.signals.received or self.task.stop_signal()

    def check(self) -> None:
        """Refuses a launcher that cannot work as it is set up."""

    def run(self, jobs: list[SweepJob]) -> None:
        """Returns once each job has its outcome, or the sweep has been stopped."""
        self.follow(jobs)
        for job in jobs:
            self.fail_if_lost(job)

    def fail_if_lost(self, job: SweepJob) -> None:
        """Call it once the job can post nothing more."""
        if not job.outcome.is_final and self.stop_signal is None:
            self.settle(job, Outcome("failed", job.outcome.steps, error=self.why_lost(job)))

    def why_lost(self, job: SweepJob) -> str:
        if job.outcome.status == "running":
            return f"{DIED}."
        return "It was cancelled, or could not start."

    def launch(self, jobs: list[SweepJob]) -> None:
        self.task.jobs = jobs
        for result in self.launcher.launch([job.overrides for job in jobs], initial_job_idx=0):
            _ = result.return_value  # raises if the task itself broke

    def settle(self, job: SweepJob, outcome: Outcome) -> None:
        if outcome != job.outcome:
            job.outcome = outcome
            self.announce(job)

    def follow(self, jobs: list[SweepJob]) -> None:
        def launch() -> None:
            try:
                self.launch(jobs)
            except Exception as error:
                errors.append(error)

        errors: list[Exception] = []
        thread = threading.Thread(target=launch, daemon=True)
        thread.start()
        try:
            while self.is_busy(jobs, thread.is_alive()):
                if (received := self.signals.received) not in self.survived_signals:
                    self.task.ask_to_stop(received)
                time.sleep(POLL_SECONDS)
                self._read_posts(jobs)
        except KeyboardInterrupt:  # the second one
            self.task.ask_to_stop(signal.SIGINT)
            for child in live_children():
                with suppress(psutil.Error):
                    child.kill()
        self._read_posts(jobs)
        none_began = all(job.outcome.status == "not started" for job in jobs)
        if errors and none_began and self.stop_signal is None:
            raise RlrefError(f"The launcher could not start the jobs: {errors[0]}")

    def is_busy(self, jobs: list[SweepJob], launching: bool) -> bool:
        return launching

    def _read_posts(self, jobs: list[SweepJob]) -> None:
        for job in jobs:
            if not job.outcome.is_final:
                self.settle(job, self.task.posted(job))


class InProcess(Dispatcher):
    def run(self, jobs: list[SweepJob]) -> None:
        self.task.own_signals = self.signals
        for job in jobs:
            if self.signals.received is None:
                self.settle(job, Outcome("running"))
                self.launch([job])  # one by one, since a launcher keeps each config to its end
                self.announce(job)


def live_children() -> list[psutil.Process]:
    live = []
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            is_helper = "resource_tracker" in " ".join(child.cmdline())
            if child.status() != psutil.STATUS_ZOMBIE and not is_helper:
                live.append(child)
    return live
