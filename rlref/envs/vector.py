"""The trainer's view of N envs: whole transitions, whatever steps them."""

import numpy as np

from rlref.core import IDLE, Episode, State, Transition
from rlref.envs.atari import NativeAtari, why_not_native
from rlref.envs.batched import Batched
from rlref.envs.contract import BrokenContract
from rlref.envs.infos import Tally
from rlref.envs.journal import Journal
from rlref.envs.make import EnvMaker
from rlref.envs.outcome import Simulator
from rlref.envs.simulators import InProcess
from rlref.envs.workers import Workers
from rlref.errors import NonFiniteError
from rlref.settings.env import EnvSettings
from rlref.spaces import FLOAT32_MAX


def make_simulator(maker: EnvMaker, num_envs: int, threads: int = 1) -> Simulator:
    settings = maker.settings
    if settings.native and why_not_native(settings) is None:
        return NativeAtari(maker, num_envs, threads)
    if settings.batched is True and num_envs > 1:
        return maker.make_batched(num_envs)
    if settings.workers:
        return Workers(maker, num_envs)
    return InProcess([maker.make() for _ in range(num_envs)], maker)


class Envs:
    """Resets each env in the step that ends its episode, so that every step is a transition.

    Call `start`, or `load_state_dict`, before the first step.
    """

    def __init__(
        self,
        simulator: Simulator,
        settings: EnvSettings,
        seed: int,
        first_env: int = 0,
        reseed_steps: int | None = None,
    ) -> None:
        self.simulator, self._settings = simulator, settings
        self.num_envs = simulator.num_envs
        self.columns = slice(first_env, first_env + self.num_envs)  # among all the run's envs
        self.observations, self.actions = simulator.observations, simulator.actions
        self.obs = self._action = np.empty(0)
        self.not_restored: str | None = None  # why the last load had to start new episodes
        # A seeded Atari reset reloads the cartridge, which takes as long as 300 steps.
        reseed_steps = reseed_steps or (5000 if settings.suite == "atari" else 2000)
        # A user's vector env takes a seed only for all its envs at once, so it never gets another.
        period = None if isinstance(simulator, Batched) else reseed_steps
        self._journal = Journal(self.num_envs, self.actions, seed, period, first_env)
        saves_itself = isinstance(simulator, Batched) and simulator.saves_itself
        self._snapshots = saves_itself and settings.restore == "replay"
        self._has_floats = not isinstance(simulator, NativeAtari)  # its points are whole numbers
        self._scores = np.zeros(self.num_envs)
        self.lengths = np.zeros(self.num_envs, np.int64)
        self._tally = Tally(self.num_envs, settings.info_keys)

    @property
    def groups(self) -> list["Envs"]:
        return [self]

    def start(self) -> None:
        self._tally.clear()
        self._scores[:], self.lengths[:] = 0, 0
        everyone = list(range(self.num_envs))
        self.obs = self._restart(everyone, seeded=everyone)

    def reopen(self, maker: EnvMaker) -> None:
        """After `simulator.close()`. Sets `not_restored` if the episodes had to start anew."""
        self.simulator = make_simulator(maker, self.num_envs)
        self.load_state_dict(self.state_dict())

    def send(self, action: np.ndarray) -> None:
        if self._snapshots:
            self._journal.snapshot_if_due(self.simulator)
        self._action = action
        self.simulator.send(self.actions.decode(action))

    def recv(self) -> tuple[Transition, list[Episode]]:
        try:
            outcome = self.simulator.recv()
        except BrokenContract as error:
            raise error.at(self._place(error.env, ahead=1)) from None
        self._journal.record_step(self._action, outcome)
        self._scores += outcome.reward if outcome.raw_reward is None else outcome.raw_reward
        self.lengths += ~outcome.numbers[IDLE] if IDLE in outcome.numbers else 1
        if self._has_floats:
            self._require_finite(outcome.obs, outcome.reward)
        if outcome.numbers:
            self._tally.add(outcome.numbers)

        reward = np.sign(outcome.reward) if self._settings.clip_rewards else outcome.reward
        terminated, truncated = outcome.terminated | outcome.life_lost, outcome.truncated
        reset = outcome.terminated | truncated
        flags, info = (terminated, truncated, reset), outcome.numbers or {}
        transition = Transition(self.obs, self._action, reward, outcome.obs, *flags, info)
        self.obs, episodes = outcome.obs, []
        if ended := reset.nonzero()[0].tolist():
            over = [env for env in ended if outcome.continues is None or not outcome.continues[env]]
            if outcome.scores:
                self._scores[over] = [outcome.scores.get(env, self._scores[env]) for env in over]
                self._require_finite(outcome.obs, self._scores, field="score")
            episodes = [self.close_episode(env) for env in over]
            self.obs = outcome.obs.copy()
            self.obs[ended] = self._restart(ended)
        return transition, episodes

    def close_episode(self, env: int) -> Episode:
        score, length = float(self._scores[env]), int(self.lengths[env])
        self._scores[env], self.lengths[env] = 0, 0
        numbers = self._tally.close(env) if self._tally.in_use else {}
        return Episode(self.columns.start + env, score, length, numbers)

    def _restart(self, envs: list[int], seeded: list[int] | None = None) -> np.ndarray:
        try:
            obs = self._journal.reset(self.simulator, envs, seeded)
        except BrokenContract as error:
            raise error.at(self._place(error.env)) from None
        self._require_finite(obs, np.zeros(len(envs)), envs)
        return obs

    def _require_finite(
        self,
        obs: np.ndarray,
        reward: np.ndarray,
        envs: list[int] | None = None,
        field: str = "reward",
    ) -> None:
        if self.observations.cameras:
            obs = self.observations.seen(obs)
        # On a few numbers, count_nonzero takes a third of the time of `all`.
        if np.count_nonzero(fits := np.abs(reward) <= FLOAT32_MAX) < len(reward):
            value = reward[row := int(fits.argmin())]
        elif not self.observations.pixels and np.count_nonzero(np.isfinite(obs)) < obs.size:
            row, column = np.argwhere(~np.isfinite(obs))[0]
            field, value = f"observation {self.observations.name_of(column)}", obs[row, column]
        else:
            return
        raise NonFiniteError(
            f"The {field} is {value} in {self._place(row if envs is None else envs[row])}. Fix the "
            "env, so that every value is a finite float32; any checkpoint is from before this."
        )

    def _place(self, env: int, ahead: int = 0) -> str:
        steps = self._journal.vector_steps + ahead
        return (
            f"env {self.columns.start + env} at its step {steps} (step {self.lengths[env] + ahead}"
            f" of the episode, step {steps * self.num_envs} of the run)"
        )

    def state_dict(self) -> State:
        return {
            "journal": self._journal.state_dict(self.obs),
            "scores": self._scores.tolist(),
            "lengths": self.lengths.tolist(),
            "tally": self._tally.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        self._journal.load_state_dict(state["journal"])
        self._scores, self.lengths = np.array(state["scores"]), np.array(state["lengths"])
        self._tally.load_state_dict(state["tally"])
        fresh = self._settings.restore == "fresh"
        replayed = "env.restore=fresh" if fresh else self._journal.replay(self.simulator)
        if isinstance(replayed, str):
            self.not_restored = replayed
            self.start()
        else:
            self.obs, self.not_restored = replayed, None
