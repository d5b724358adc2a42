"""Evaluation during training. It has envs, seeds and generators of its own."""

import logging
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, replace
from typing import Any

from rlref.envs.outcome import Simulator
from rlref.envs.vector import Envs, make_simulator
from rlref.errors import RlrefError
from rlref.files import write_atomically
from rlref.memory.plan import evaluation_envs
from rlref.networks.weights import load_weights, weights_of
from rlref.policy.evaluation import (
    DEFAULT_CAP_STEPS,
    Protocol,
    Scores,
    episode_seeds,
    evaluation_env,
    play,
)
from rlref.policy.loading import policy_to_bytes, read_policy_file, require_finite
from rlref.policy.policy import Policy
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
        self._best_return, self._best_protocol = -float("inf"), None
        if (best := run.folder.best_file).exists():
            # The file knows its own score, and may be newer than the checkpoint that is resumed.
            try:
                description = read_policy_file(best)[0]
                self._best_return = float(description["eval_return"])
                self._best_protocol = description.get("eval_protocol", {})
            except (RlrefError, TypeError):
                log.warning(f"{best} is damaged; the next evaluation will replace it.")
        self._is_open = self._cap is None  # nobody has said how long an episode may be
        if self._is_open and run.history.endless:
            self._take_for_endless()

    def _take_for_endless(self) -> None:
        self._run.history.endless = True
        self._cap = self._run.policy.max_episode_steps = DEFAULT_CAP_STEPS

    def _protocol(self, step: int) -> Protocol:
        settings = self._run.settings.eval
        seeds = episode_seeds(settings.episodes, self._run.settings.seed, "periodic", step)
        return Protocol(seeds, self._cap, True, settings.epsilon, settings.max_rewardless_steps)

    def _terms(self) -> dict[str, Any]:
        """What two scores must share to be compared."""
        terms = asdict(self._protocol(0))
        return {"episodes": len(terms.pop("seeds")), "code_edits": self._run.code_edits} | terms

    def _keep_as_best(self, policy: Policy, step: int, scores: Scores) -> None:
        self._best_return, self._best_protocol = scores.mean, self._terms()
        marks = {"eval_cut": scores.cut} if self._run.history.endless and self._is_open else {}
        content = policy_to_bytes(policy, step, scores.mean, eval_protocol=self._terms(), **marks)
        write_atomically(self._run.folder.best_file, content)

    def _score_best_again(self, should_stop: Callable[[], bool]) -> bool:
        """Its score is from another protocol, or another env. False if it is stopped first."""
        description, weights = read_policy_file(self._run.folder.best_file)
        load_weights((policy := self._run.policy.copy()).network, weights)
        step = description["step"]
        if (scores := self._play(policy, step, should_stop)) is not None:
            self._keep_as_best(policy, step, scores)
        return scores is not None

    def evaluate(self, step: int, should_stop: Callable[[], bool]) -> None:
        """Scores the policy, and keeps the results, unless it is stopped first."""
        run, settings = self._run, self._run.settings.eval
        require_finite(weights_of(run.policy.network))  # or the env would get the blame
        if self._sole_env is not None:
            self._sole_env.simulator.close()
        scores = None
        while scores is None or scores.protocol.max_episode_steps != self._cap:
            if (scores := self._play(run.policy, step, should_stop)) is None:
                return
            is_stale = self._best_protocol not in (None, self._terms())
            if is_stale and not self._score_best_again(should_stop):  # which may find it endless
                return
        if scores.mean >= self._best_return:
            self._keep_as_best(run.policy, step, scores)
        run.history.evaluated_step, run.history.eval_return = step, scores.mean
        run.history.eval_cut = scores.cut if self._is_open and run.history.endless else 0
        row = {
            "eval/return": scores.mean,
            "eval/return_std": scores.std,
            "eval/length": sum(scores.lengths) / len(scores.lengths),
            "eval/truncated": scores.truncated,
            **({"eval/cut": run.history.eval_cut} if run.history.eval_cut else {}),
            **{f"eval/{name}": mean for name, mean in scores.numbers.items()},
            "time/wall_seconds": run.wall_seconds,
        }
        run.metrics.log(step, row)
        if settings.video:
            protocol = scores.protocol.capped()
            self._record(step, replace(protocol, seeds=protocol.seeds[:1]), should_stop)

    def _play(self, policy: Policy, step: int, should_stop: Callable[[], bool]) -> Scores | None:
        protocol = self._protocol(step)
        if batched := self._maker.settings.batched is True:
            self._simulators = [self._maker.make_batched(min(len(protocol.seeds), self._copies))]
        else:
            while len(self._simulators) < self._copies:
                self._simulators.append(make_simulator(self._maker, 1))
        scores = play(policy, self._simulators, protocol, should_stop)
        if scores is not None and scores.protocol != protocol:
            self._take_for_endless()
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
