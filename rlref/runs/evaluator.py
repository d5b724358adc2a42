"""Evaluation during training. It has envs, seeds and generators of its own."""

import logging
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from rlref.envs.outcome import Simulator
from rlref.envs.vector import Envs, make_simulator
from rlref.errors import RlrefError
from rlref.files import write_atomically
from rlref.memory.plan import evaluation_envs
from rlref.networks.weights import weights_of
from rlref.policy.evaluation import Protocol, Scores, episode_seeds, evaluation_env, play
from rlref.policy.loading import policy_to_bytes, read_policy_file, require_finite
from rlref.policy.video import recording_simulator
from rlref.runs.run import Run

log = logging.getLogger(__name__)

KEPT_VIDEOS = 10


class Evaluator:
    def __init__(self, run: Run) -> None:
        self._run, settings, envs = run, run.settings, run.spec.envs
        self._maker, self._cap = evaluation_env(run.policy.maker, settings.eval.max_episode_steps)
        self._copies = 1 if run.alone else evaluation_envs(settings)
        self._simulators: list[Simulator] = []
        # The training env, if it must be closed while another copy is open.
        is_one = settings.env.num_envs == 1 or settings.env.batched is True
        self._sole_env = envs if run.alone and is_one and isinstance(envs, Envs) else None
        self._best_return = -float("inf")
        if (best := run.folder.best_file).exists():
            # The file knows its own score, and may be newer than the checkpoint that is resumed.
            try:
                self._best_return = float(read_policy_file(best)[0]["eval_return"])
            except (RlrefError, TypeError):
                log.warning(f"{best} is damaged; the next evaluation will replace it.")

    def evaluate(self, step: int, should_stop: Callable[[], bool]) -> None:
        """Scores the policy, and keeps the results, unless it is stopped first."""
        run, settings = self._run, self._run.settings.eval
        require_finite(weights_of(run.policy.network))  # or the env would get the blame
        if self._sole_env is not None:
            self._sole_env.simulator.close()
        seeds = episode_seeds(settings.episodes, run.settings.seed, "periodic", step)
        protocol = Protocol(seeds, self._cap, True, settings.epsilon, settings.max_rewardless_steps)
        if (scores := self._play(protocol, should_stop)) is None:
            return
        if scores.mean >= self._best_return:
            self._best_return = scores.mean
            write_atomically(run.folder.best_file, policy_to_bytes(run.policy, step, scores.mean))
        run.history.evaluated_step, run.history.eval_return = step, scores.mean
        row = {
            "eval/return": scores.mean,
            "eval/return_std": scores.std,
            "eval/length": sum(scores.lengths) / len(scores.lengths),
            "eval/truncated": scores.truncated,
            **{f"eval/{name}": mean for name, mean in scores.numbers.items()},
            "time/wall_seconds": run.wall_seconds,
        }
        run.metrics.log(step, row)
        if settings.video:
            self._record(step, replace(protocol, seeds=seeds[:1]), should_stop)

    def _play(self, protocol: Protocol, should_stop: Callable[[], bool]) -> Scores | None:
        if batched := self._maker.settings.batched is True:
            self._simulators = [self._maker.make_batched(min(len(protocol.seeds), self._copies))]
        else:
            while len(self._simulators) < self._copies:
                self._simulators.append(make_simulator(self._maker, 1))
        scores = play(self._run.policy, self._simulators, protocol, should_stop)
        if batched or self._run.alone:  # some vector envs take their seed only when they are made
            self._close_simulators()
        return scores

    def _record(self, step: int, protocol: Protocol, should_stop: Callable[[], bool]) -> None:
        path = self._run.folder.path / "videos" / f"step-{step:012d}.mp4"
        path.parent.mkdir(exist_ok=True)
        with closing(recording_simulator(self._maker, path)) as simulator:
            play(self._run.policy, [simulator], protocol, should_stop)
        for old in sorted(path.parent.glob("step-*.mp4"))[:-KEPT_VIDEOS]:
            old.unlink()
        if self._run.wandb is not None:
            self._run.wandb.log(step, {"eval/video": path})

    def give_env_back(self) -> None:
        """Opens the training env again, if the last evaluation had to close it."""
        if (envs := self._sole_env) is None:
            return
        warned = envs.not_restored is not None
        envs.reopen(self._run.policy.maker)
        if envs.not_restored is not None:
            self._run.trainer.cut()
            if not warned:
                log.warning(
                    "The env can be open only once, and its episode could not be restored after "
                    f"the evaluation ({envs.not_restored}). Each evaluation cuts an episode short; "
                    "eval.every_steps=0 evaluates only at the end."
                )

    def _close_simulators(self) -> None:
        while self._simulators:
            self._simulators.pop().close()

    def close(self) -> None:
        self._close_simulators()
        if self._sole_env is not None:
            self._sole_env.simulator.close()  # it may be one that `give_env_back` opened
