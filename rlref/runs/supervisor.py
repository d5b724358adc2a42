"""What happens at the trainer's safe points: logging, evaluating, saving and stopping."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from threading import Event
from time import monotonic

from rlref.core import State
from rlref.envs.vector import Envs
from rlref.errors import RlrefError
from rlref.files import write_atomically
from rlref.learning.averaging import WeightAverage
from rlref.maths.schedules import crossed
from rlref.memory import heap
from rlref.memory.limits import MemoryLimits
from rlref.memory.watch import MemoryWatch
from rlref.policy.loading import POLICY_FILE, policy_to_bytes
from rlref.policy.policy import Policy
from rlref.runs.callback import Callback, Progress
from rlref.runs.checkpoints import Checkpoints
from rlref.runs.console import ProgressBar
from rlref.runs.evaluator import Evaluator
from rlref.runs.folder import RunFolder
from rlref.runs.metrics_file import MetricsFile
from rlref.runs.rows import EpisodeMeans
from rlref.runs.signals import StopSignals
from rlref.runs.tensorboard_logger import TensorBoardLogger
from rlref.runs.wandb_logger import WandbLogger
from rlref.settings.schema import Settings
from rlref.trainer import Trainer

log = logging.getLogger(__name__)


class Outputs:
    """Sends each row to all that want it. They are attached once the run is sure to start."""

    file: MetricsFile
    progress: ProgressBar
    wandb: WandbLogger | None = None
    tensorboard: TensorBoardLogger | None = None
    unseen: "Unseen | None" = None

    def log(self, step: int, row: Mapping[str, float]) -> None:
        self.file.log(step, row)
        self.progress.log(step, row)
        for output in (self.wandb, self.tensorboard, self.unseen):
            if output is not None:
                output.log(step, row)


class Unseen:
    """What has been logged since the callback's last call."""

    def __init__(self) -> None:
        self._means = EpisodeMeans()
        self.metrics: dict[str, float] = {}

    def log(self, step: int, row: Mapping[str, float]) -> None:
        self.metrics |= self._means.fold(row) or {}


@dataclass
class History:
    """The supervisor's own part of a checkpoint."""

    logged_step: int = 0
    evaluated_step: int = 0
    eval_return: float | None = None
    metrics_bytes: int = 0
    wall_seconds: float = 0.0
    part_seconds: dict[str, float] = field(default_factory=dict)
    exact: bool = True  # no resume so far has departed from the unbroken run


@dataclass
class Supervisor:
    trainer: Trainer
    policy: Policy
    settings: Settings
    folder: RunFolder
    outputs: Outputs
    evaluator: Evaluator
    signals: StopSignals
    watch: MemoryWatch | None
    history: History
    started_at: float  # on the monotonic clock, set back by the time of earlier segments
    config_text: str = ""  # each checkpoint records the settings that led to it
    sole_env: Envs | None = None  # the training env, if it must be closed while another is open
    stop_button: Event = field(default_factory=Event)  # wandb's, which stops this job alone
    callback: Callback | None = None
    average: WeightAverage | None = None  # if so, `policy` plays with it
    memory: MemoryLimits = field(default_factory=MemoryLimits)
    out_of_memory: str | None = None

    def run(self) -> bool:
        """Trains until the run is finished (True) or has to stop (False). Either way, it saves."""
        self.trainer.seconds |= self.history.part_seconds
        self._saved_step = self._timed_step = self.trainer.step
        self._has_evaluated = self._told_to_stop = False
        self.outputs.unseen = Unseen() if self.callback is not None else None
        self._saved_at = self._timed_at = self._released_at = monotonic()
        self._not_begun = {part: self.trainer.seconds[part] for part in ("acting", "learning")}
        # A run that stopped in mid-evaluation takes it up again before it steps.
        if self._safe_point(self.trainer.step):
            for step in self.trainer.run(self.settings.total_steps):
                if self.average is not None:
                    self.average.follow(step, self.trainer.agent.updates)
                if not self._safe_point(step):
                    break
        self.outputs.progress.advance(self.trainer.step, last=True)
        self._save()
        return self._finished(self.trainer.step)

    def _stop_requested(self) -> bool:
        """Evaluations ask too: they can be long, and an env that leaks also leaks in them."""
        if self.watch is not None and self.out_of_memory is None:
            self.out_of_memory = self.watch.look(self.trainer.step, self.trainer.storage.nbytes)
        return bool(self.signals.received or self.out_of_memory or self.stop_button.is_set())

    @property
    def eval_return(self) -> float | None:
        """Of the policy as it is now."""
        current = self.history.evaluated_step == self.trainer.step
        return self.history.eval_return if current else None

    def _finished(self, step: int) -> bool:
        goal, score = self.settings.stop_at_return, self.eval_return
        at_end = step >= self.settings.total_steps or self._told_to_stop
        if score is None:
            return at_end and not self.settings.eval.episodes
        return at_end or (goal is not None and score >= goal)

    def _safe_point(self, step: int) -> bool:
        """Returns whether to go on."""
        settings, history = self.settings, self.history
        spent = step >= settings.total_steps
        if has_row := crossed(1 if spent else settings.log_every_steps, history.logged_step, step):
            self._log(step)
        every = 1 if spent and settings.eval.episodes else settings.eval_every_steps
        if evaluating := crossed(every, history.evaluated_step, step):
            self._evaluate_safely(step, spent)
        if self.callback is not None and (has_row or evaluating):
            self._call_back(self.callback, step)
            if self._told_to_stop and settings.eval.episodes and history.evaluated_step < step:
                self._evaluate_safely(step, last=True)
        if self._finished(step):
            if history.logged_step < step:
                self._log(step)
            return False
        if self._stop_requested():
            return False
        if evaluating and self.sole_env is not None:
            self._reopen(self.sole_env)
        seconds = settings.checkpoint.every_seconds
        overdue = 0 < seconds <= monotonic() - self._saved_at
        if overdue or crossed(settings.checkpoint.every_steps, self._saved_step, step):
            self._save()
        if monotonic() - self._released_at >= heap.RELEASE_SECONDS:
            heap.release_free_pages()
            self._released_at = monotonic()
        self._show_progress(step)
        return True

    def _call_back(self, callback: Callback, step: int) -> None:
        if self.history.logged_step < step:  # so that every call has a periodic row's keys
            self._log(step)
        unseen, start = self.outputs.unseen, monotonic()
        assert unseen is not None
        progress = Progress(step, dict(unseen.metrics), self.policy, self.outputs.log)
        try:
            progress.show_to(callback)
        except BaseException:
            with suppress(RlrefError):  # a full disk must not hide the first error
                self._save()
                log.warning(f"The callback raised at step {step:,}. The training so far is saved.")
            raise
        unseen.metrics.clear()
        self._told_to_stop = progress.stopped
        self._leave_out(monotonic() - start)

    def _leave_out(self, seconds: float) -> None:
        """The logged speed is that of training."""
        self._timed_at += seconds
        self.outputs.progress.leave_out(seconds)

    def _show_progress(self, step: int) -> None:
        # The first action and the first update may each wait a minute for the compiler.
        for part, before in list(self._not_begun.items()):
            if self.trainer.seconds[part] > before:
                del self._not_begun[part]
                self.outputs.progress.time_from(step)
        self.outputs.progress.advance(step)

    def _log(self, step: int) -> None:
        trainer, now = self.trainer, monotonic()
        row = trainer.agent.metrics() | trainer.storage.metrics()
        row["time/steps_per_second"] = (step - self._timed_step) / max(now - self._timed_at, 1e-9)
        row["time/wall_seconds"] = now - self.started_at
        row |= {f"time/{part}_seconds": seconds for part, seconds in trainer.seconds.items()}
        row["memory/rss_bytes"] = self.memory.rss_bytes()
        row["memory/storage_bytes"] = trainer.storage.nbytes
        self.outputs.log(step, row)
        self.history.logged_step, self._timed_step, self._timed_at = step, step, now

    def _evaluate_safely(self, step: int, last: bool) -> None:
        """Saving first also outlasts a crash or a hang, but is too slow to do every time."""
        if (last or not self._has_evaluated) and self._saved_step != step:
            self._save()
        self._has_evaluated = True
        try:
            if self.sole_env is not None:
                self.sole_env.simulator.close()
            self._evaluate(step)
        except Exception:
            with suppress(RlrefError):  # a full disk must not hide the first error
                if self._saved_step != step:
                    self._save()
                log.warning(
                    f"The evaluation at step {step:,} failed, but the training so far is saved. "
                    "With eval.episodes=0 the run goes on without evaluations."
                )
            raise

    def _reopen(self, envs: Envs) -> None:
        warned = envs.not_restored is not None
        envs.reopen(self.policy.maker)
        if envs.not_restored is not None:
            self.trainer.cut()
            if not warned:
                log.warning(
                    "The env can be open only once, and its episode could not be restored after "
                    f"the evaluation ({envs.not_restored}). Each evaluation cuts an episode short; "
                    "eval.every_steps=0 evaluates only at the end."
                )

    def _evaluate(self, step: int) -> None:
        start = monotonic()
        scores = self.evaluator.evaluate(step, self._stop_requested)
        if scores is None:
            return
        self.history.evaluated_step, self.history.eval_return = step, scores.mean
        row = {
            "eval/return": scores.mean,
            "eval/return_std": scores.std,
            "eval/length": sum(scores.lengths) / len(scores.lengths),
            "eval/truncated": scores.truncated,
            **{f"eval/{name}": mean for name, mean in scores.numbers.items()},
            "time/wall_seconds": monotonic() - self.started_at,
        }
        self.outputs.log(step, row)
        if self.settings.eval.video:
            video = self.evaluator.record(step, self._stop_requested)
            if self.outputs.wandb is not None:
                self.outputs.wandb.log(step, {"eval/video": video})
        self._leave_out(monotonic() - start)

    def _save(self) -> None:
        step, history = self.trainer.step, self.history
        policy = policy_to_bytes(self.policy, step, self.eval_return)  # refuses non-finite weights
        history.metrics_bytes = self.outputs.file.sync()
        history.wall_seconds = monotonic() - self.started_at
        history.part_seconds = self.trainer.seconds
        state: State = {
            "trainer": self.trainer.state_dict(),
            "history": asdict(history),
            "config": self.config_text,
        }
        if self.average is not None:
            state["average"] = self.average.state_dict()
        checkpoints = Checkpoints(self.folder.checkpoints, self.settings.checkpoint.keep)
        checkpoints.save(step, state, {POLICY_FILE: policy})
        write_atomically(self.folder.policy_file, policy)
        self._saved_step, self._saved_at = step, monotonic()
