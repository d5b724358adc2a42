"""hydra/launcher=joblib: jobs side by side on this machine."""

import logging
import multiprocessing
import signal

from rlref.memory.limits import usable_cores
from rlref.runs.signals import STOP_SIGNALS
from rlref.sweeps.job import SweepJob
from rlref.sweeps.launch import InProcess

log = logging.getLogger(__name__)


class Joblib(InProcess):
    def run(self, jobs: list[SweepJob]) -> None:
        wanted = self.launcher.config.hydra.launcher.n_jobs
        slots = wanted if wanted > 0 else max(1, usable_cores() + 1 + wanted)
        self.task.parallel_jobs = min(slots, len(jobs))
        # With n_jobs=1, joblib uses this process.
        self.launcher.joblib["n_jobs"] = min(slots, max(2, len(jobs)))
        if slots == 1:
            return super().run(jobs)
        self.launcher.joblib["initializer"] = _prepare_worker
        while jobs and self.stop_signal is None:
            self.follow(jobs)
            # When one worker dies, joblib kills the rest. Alone, each shows whether it was the one.
            suspects = [job for job in jobs if job.outcome.status == "running"]
            if len(suspects) > 1 and self.stop_signal is None:
                numbers = ", ".join(str(job.number) for job in suspects)
                log.warning(f"A worker died, so jobs {numbers} continue one at a time.")
            for job in suspects:
                if len(suspects) > 1 and self.stop_signal is None:
                    self.follow([job])
                self.fail_if_lost(job)
            jobs = [job for job in jobs if job.outcome.status == "not started"]


def _prepare_worker() -> None:
    # joblib makes its own start method the default, and env workers need `kill`, which it lacks.
    multiprocessing.set_start_method(None, force=True)
    # If Ctrl-C ended an idle worker, joblib would kill the rest in mid-save.
    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # SIG_IGN would pass to their children
