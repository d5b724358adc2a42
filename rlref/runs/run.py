"""One run from start to end: build it, restore it, train it, and say how it went."""

import logging
import os
import platform
import signal
from contextlib import ExitStack, chdir, suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from threading import Event
from time import monotonic
from typing import Any

import torch

from rlref import __version__
from rlref.envs.stalls import reporting_stalls
from rlref.envs.vector import Envs
from rlref.errors import Interrupted, RlrefError
from rlref.learning.averaging import WeightAverage
from rlref.networks.weights import WeightsMismatch
from rlref.plugins import is_import_path
from rlref.runs import build, continuation
from rlref.runs.checkpoints import Checkpoints
from rlref.runs.console import RECENT_EPISODES, ProgressBar
from rlref.runs.describe import count_parameters, require_fit, summary_lines
from rlref.runs.evaluator import Evaluator
from rlref.runs.findings import findings_for, one_copy_at_a_time
from rlref.runs.folder import RunFolder, TrainResult, config_text
from rlref.runs.hardware import choose_hardware, device_exists, tuned_process
from rlref.runs.invocation import command_line, path_override
from rlref.runs.job import Job, wandb_group
from rlref.runs.metrics_file import MetricsFile
from rlref.runs.rows import fruitless_episodes
from rlref.runs.spec import specify
from rlref.runs.supervisor import History, Outputs, Supervisor
from rlref.runs.tensorboard_logger import TensorBoardLogger
from rlref.runs.wandb_logger import WandbLogger, choose_mode
from rlref.settings.formats import FORMAT
from rlref.settings.kinds import agent_kinds
from rlref.settings.rules import to_config
from rlref.settings.schema import Settings
from rlref.trainer import Trainer
from rlref.units import format_seconds

log = logging.getLogger(__name__)


def _what_ran_out(error: Exception) -> str | None:
    """Only CUDA's own allocator has an error class for this; the others have only their words."""
    if isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error):
        return "This process"
    words = ("MPS backend out of memory", "CUDA error: out of memory", "STATUS_ALLOC_FAILED")
    if isinstance(error, torch.OutOfMemoryError) or any(word in str(error) for word in words):
        return "The GPU"
    return None


class Run:
    def __init__(
        self, requested: Settings, saved: Settings | None, folder: RunFolder, job: Job
    ) -> None:
        self._saved, self._job = saved, job
        # An env may change the working folder at any step.
        self._folder, self._path_as_typed = RunFolder(folder.path.absolute()), folder.path
        self._home, self._stop_button = os.getcwd(), Event()
        self._must_compile = requested.compile is True
        if saved is not None:
            requested = continuation.with_saved_hardware(
                requested, saved, device_exists(saved.device)
            )
        self.settings = choose_hardware(requested, job.parallel_jobs, self._must_compile)
        if job.cores is not None:
            self.settings = replace(
                self.settings, threads=min(int(self.settings.threads), job.cores)
            )
        self._resumed_from_step = 0

    def train(self, identity: dict[str, Any]) -> TrainResult:
        """`identity` is for run.json."""
        with ExitStack() as cleanup:
            cleanup.enter_context(chdir(self._home))
            cleanup.enter_context(reporting_stalls(lambda: self._job.signals.received is not None))
            cleanup.enter_context(tuned_process(self.settings))
            try:
                return self._supervise(self._assemble(identity, cleanup))
            except (RuntimeError, MemoryError) as error:
                if (where := _what_ran_out(error)) is None:
                    raise
                raise RlrefError(
                    f"{where} ran out of memory. With more memory free, or with device=cpu, the "
                    f"run continues from its last save: {self._resume_command()}\nA new run needs "
                    "less with a lower agent.batch_size, env.num_envs, storage.rollout_steps or "
                    "storage.capacity, or with agent.torso=compact."
                ) from None

    def _assemble(self, identity: dict[str, Any], cleanup: ExitStack) -> Supervisor:
        settings, folder, job = self.settings, self._folder, self._job
        for finding in findings_for(settings, job):
            if finding.fatal:
                raise RlrefError(finding.message)
            log.warning(finding.message)
        alone = one_copy_at_a_time(settings, job)
        wandb_mode = choose_mode(settings.wandb.mode)
        probed = identity.get("probed_frame_bytes") if self._saved is not None else None
        spec = specify(settings, job, folder.path, wandb_mode != "disabled", cleanup, probed)
        settings = self.settings = spec.settings
        log.info("\n".join(summary_lines(spec, self._path_as_typed, wandb_mode)))
        require_fit(spec)
        if settings.storage.planned_updates(settings) <= 0:
            log.warning("The run ends within storage.warmup_steps, so it will learn nothing.")

        with Checkpoints(folder.checkpoints, settings.checkpoint.keep).latest() as state:
            if state is None:
                continuation.require_never_saved(folder)
                if settings.init_from is not None:
                    with chdir(self._home):
                        build.load_initial_weights(
                            spec.policy, settings.init_from, settings.init_partial
                        )
            self._spec = spec
            self._runtime = build.make_runtime(settings, self._must_compile)
            outputs = Outputs()
            trainer = build.make_trainer(spec, self._runtime, outputs)
            policy, average = spec.policy, None
            if settings.agent.average_lag:
                average = WeightAverage(policy.network, settings.agent.average_lag)
                policy = policy.with_network(average.network)
            history = History() if state is None else self._restore(trainer, average, state)
        if state is None:
            spec.envs.start()
            if self._saved is not None:
                log.info("This run has no checkpoint yet, so it starts again from step 0.")

        folder.write_identity(identity | {"probed_frame_bytes": spec.probed_frame_bytes})
        folder.begin_segment()
        folder.write_config(config := self._config())
        outputs.file = MetricsFile(folder.metrics_file, history.metrics_bytes)
        cleanup.callback(outputs.file.close)
        if wandb_mode != "disabled":
            run_id, group, stop = identity["id"], wandb_group(settings), self._stop_button.set
            outputs.wandb = cleanup.enter_context(
                WandbLogger(settings.wandb, wandb_mode, folder.path, run_id, group, config, stop)
            )
        if settings.log.tensorboard:
            outputs.tensorboard = TensorBoardLogger(folder, history.wall_seconds)
            cleanup.callback(outputs.tensorboard.close)
        outputs.progress = ProgressBar(trainer.step, settings.total_steps, job.label)
        cleanup.callback(outputs.progress.close)
        evaluator = Evaluator(policy, settings, folder, alone)
        cleanup.callback(evaluator.close)
        sole_env = None
        is_one = settings.env.num_envs == 1 or settings.env.batched is True
        if alone and is_one and isinstance(envs := spec.envs, Envs):
            sole_env = envs
            cleanup.callback(lambda: envs.simulator.close())  # whichever is open by then
        return Supervisor(
            trainer, policy, settings, folder, outputs, evaluator, job.signals,
            spec.watch(), history, job.started_at - history.wall_seconds, config_text(config),
            sole_env, self._stop_button, job.callback, average,
        )  # fmt: skip

    def _restore(
        self, trainer: Trainer, average: WeightAverage | None, state: dict[str, Any]
    ) -> History:
        history, step = History(**state["history"]), state["trainer"]["step"]
        saved = continuation.checkpoint_settings(self._folder, state["config"], self.settings)
        log.info(f"{self._job.label}Resuming from step {step:,}.")
        try:
            trainer.load_state_dict(state["trainer"])
            if average is not None:
                average.load_state_dict(state["average"])
        except WeightsMismatch as error:
            raise RlrefError(
                f"The checkpoint does not fit this run: {error}. Has the env changed?"
            ) from None
        self._resumed_from_step = step
        history.exact &= continuation.announce_changes(saved, self.settings, step)
        if (reason := self._spec.envs.not_restored) is not None:
            trainer.cut()
            history.exact = False
            log.warning(
                f"This resume is not exact: the envs were not restored ({reason}). They start new "
                "episodes, and the unfinished ones count as truncated and are not logged."
            )
        return history

    def _config(self) -> dict[str, Any]:
        place = {"run_dir": str(self._path_as_typed), "resume": None, "trust_code": False}
        return to_config(replace(self.settings, compile=self._runtime.compile, **place))  # type: ignore[arg-type]

    def _note_fallback(self, supervisor: Supervisor) -> None:
        """Compiling has failed, so later resumes must be eager too."""
        self._folder.write_config(config := self._config())
        supervisor.config_text = config_text(config)
        if self._resumed_from_step and supervisor.history.exact:
            supervisor.history.exact = False
            log.warning("The run was compiled until now, so this resume is not bit-exact.")

    def _supervise(self, supervisor: Supervisor) -> TrainResult:
        self._runtime.on_fallback = partial(self._note_fallback, supervisor)
        try:
            finished = supervisor.run()
        except BaseException as error:
            impatient = isinstance(error, KeyboardInterrupt)
            with suppress(RlrefError):  # a full disk must not hide the first error
                self._conclude(supervisor, "interrupted" if impatient else "failed", error)
            if saves := Checkpoints(self._folder.checkpoints, 1).files():
                log.info(
                    f"The last save is {saves[-1].name}. To continue: {self._resume_command()}"
                )
            raise
        result = self._conclude(supervisor, "finished" if finished else "interrupted")
        steps, seconds = f"{result.steps:,} steps", format_seconds(result.summary["wall_seconds"])
        if finished:
            if (episodes := fruitless_episodes(self._folder.metrics_file)) >= RECENT_EPISODES:
                log.warning(
                    f"{self._job.label}All {episodes:,} training episodes returned 0, so there may "
                    "have been nothing to learn from. If random play never earns a reward, add "
                    "one for progress in env.train_wrappers."
                )
            score = result.eval_return
            verdict = "not evaluated" if score is None else f"final evaluation {score:.6g}"
            log.info(
                f"{self._job.label}Finished {steps} in {seconds}; {verdict}.\n"
                f"Learning curve: {self._path_as_typed / 'curve.png'}\n"
                f"To evaluate: {self._command('evaluate', 'checkpoint')}"
            )
            return result
        saved = f"Saved after {steps}. To continue: {self._resume_command()}"
        if (received := self._job.signals.received) is None and supervisor.out_of_memory:
            raise RlrefError(f"{supervisor.out_of_memory}\n{saved}")
        name = signal.Signals(received).name if received else "wandb's Stop button"
        log.info(f"{self._job.label}Stopped by {name}. {saved}")
        raise Interrupted(received or signal.SIGINT)

    def _conclude(
        self, supervisor: Supervisor, status: str, error: BaseException | None = None
    ) -> TrainResult:
        supervisor.outputs.progress.close()
        if status == "finished":
            try:
                from rlref.report.single import plot_run

                plot_run(self._folder.path)
            except Exception as problem:  # no reason to call a finished run failed
                log.warning(f"The learning curve could not be drawn: {problem}")
        self._folder.write_summary(self._summary(supervisor, status, error))
        result = self._folder.result()
        assert result is not None
        return replace(result, run_dir=self._path_as_typed)

    def _summary(
        self, supervisor: Supervisor, status: str, error: BaseException | None
    ) -> dict[str, Any]:
        packages = ("torch", "numpy", "gymnasium", "ale-py", "hydra-core", "wandb")
        return {
            "format": FORMAT,
            "status": status,
            "error": error and f"{type(error).__name__}: {error}",
            "steps": supervisor.trainer.step,
            "updates": supervisor.trainer.agent.updates,
            "parameters": count_parameters(self._spec),
            "wall_seconds": monotonic() - supervisor.started_at,
            "eval_return": supervisor.eval_return if status == "finished" else None,
            "resumed_from_step": self._resumed_from_step,
            "exact": supervisor.history.exact,
            "planned_peak_bytes": self._spec.plan.peak_bytes,
            "device": self.settings.device,
            "threads": self.settings.threads,
            "compile": self._runtime.compile,
            "on_device": self.settings.storage.on_device,
            "versions": {"rlref": __version__, "python": platform.python_version()}
            | {package: version(package) for package in packages},
        }

    def _command(self, command: str, key: str) -> str:
        agent, path = self.settings.agent, self._path_as_typed
        own_code = is_import_path(agent.torso) or (agent._target_ and command == "train")
        own_code = own_code or agent.kind not in agent_kinds()
        with chdir(self._home):
            words = [path_override(key, path), *["trust_code=true"] * bool(own_code)]
        if self._job.env_factory is not None:
            return f"rlref.{command}({words}, env_factory=...), passing the factory again"
        return command_line(command, *words)

    def _resume_command(self) -> str:
        return self._command("train", "resume")
