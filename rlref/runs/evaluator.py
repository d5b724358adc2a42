"""Evaluation during training. It has envs, seeds and generators of its own."""

import logging
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from rlref.envs.outcome import Simulator
from rlref.envs.vector import make_simulator
from rlref.errors import RlrefError
from rlref.files import write_atomically
from rlref.memory.plan import evaluation_envs
from rlref.networks.weights import weights_of
from rlref.policy.batched_play import play_batched
from rlref.policy.evaluation import Protocol, Scores, episode_seeds, evaluation_env, play
from rlref.policy.loading import policy_to_bytes, read_policy_file, require_finite
from rlref.policy.policy import Policy
from rlref.policy.video import recording_simulator
from rlref.runs.folder import RunFolder
from rlref.settings.schema import Settings

log = logging.getLogger(__name__)

KEPT_VIDEOS = 10


class Evaluator:
    def __init__(self, policy: Policy, settings: Settings, folder: RunFolder, alone: bool) -> None:
        """`alone`: this process may hold only one copy of the env."""
        self._policy, self._settings, self._folder = policy, settings, folder
        self._maker, self._cap = evaluation_env(policy.maker, settings.eval.max_episode_steps)
        self._alone, self._copies = alone, 1 if alone else evaluation_envs(settings)
        self._simulators: list[Simulator] = []
        self._best_return = -float("inf")
        if folder.best_file.exists():
            # The file knows its own score, and may be newer than the checkpoint that is resumed.
            try:
                self._best_return = float(read_policy_file(folder.best_file)[0]["eval_return"])
            except (RlrefError, TypeError):
                log.warning(f"{folder.best_file} is damaged; the next evaluation will replace it.")

    def _protocol(self, step: int) -> Protocol:
        evaluation = self._settings.eval
        seeds = episode_seeds(evaluation.episodes, self._settings.seed, "periodic", step)
        return Protocol(seeds, self._cap, True, evaluation.epsilon, evaluation.max_rewardless_steps)

    def evaluate(self, step: int, should_stop: Callable[[], bool]) -> Scores | None:
        require_finite(weights_of(self._policy.network))  # or the env would get the blame
        scores = self._play(self._protocol(step), should_stop)
        if scores is not None and scores.mean >= self._best_return:
            self._best_return = scores.mean
            write_atomically(
                self._folder.best_file, policy_to_bytes(self._policy, step, scores.mean)
            )
        if self._alone:
            self.close()
        return scores

    def _play(self, protocol: Protocol, should_stop: Callable[[], bool]) -> Scores | None:
        if self._maker.settings.batched is True:
            # A new one each time, since some take their seed only when they are made.
            size = min(len(protocol.seeds), self._copies)
            with closing(self._maker.make_batched(size)) as batched:
                return play_batched(self._policy, batched, protocol, should_stop)
        while len(self._simulators) < self._copies:
            self._simulators.append(make_simulator(self._maker, 1))
        return play(self._policy, self._simulators, protocol, should_stop)

    def record(self, step: int, should_stop: Callable[[], bool]) -> Path:
        path = self._folder.path / "videos" / f"step-{step:012d}.mp4"
        path.parent.mkdir(exist_ok=True)
        protocol = self._protocol(step)
        with closing(recording_simulator(self._maker, path)) as simulator:
            play(
                self._policy, [simulator], replace(protocol, seeds=protocol.seeds[:1]), should_stop
            )
        for old in sorted(path.parent.glob("step-*.mp4"))[:-KEPT_VIDEOS]:
            old.unlink()
        return path

    def close(self) -> None:
        while self._simulators:
            self._simulators.pop().close()
