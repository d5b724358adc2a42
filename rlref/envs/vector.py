"""The trainer's view of N envs: whole transitions, whatever steps them."""

from collections.abc import Iterator

import numpy as np

from rlref.core import IDLE, Episode, State, Transition
from rlref.envs.atari import NativeAtari, why_not_native
from rlref.envs.batched import Batched
from rlref.envs.contract import BrokenContract
from rlref.envs.infos import Tally
from rlref.envs.journal import Journal
from rlref.envs.make import EnvMaker
from rlref.envs.outcome import UNSEEDED, Outcome, Simulator
from rlref.envs.simulators import InProcess, Workers
from rlref.errors import NonFiniteError
from rlref.maths.seeds import env_seed, generator
from rlref.settings.schema import EnvSettings
from rlref.spaces import FLOAT32_MAX


def make_simulator(maker: EnvMaker, num_envs: int, threads: int = 1) -> Simulator:
    settings = maker.settings
    if settings.native and not settings.train_wrappers and why_not_native(settings) is None:
        return NativeAtari(maker, num_envs, threads)
    if settings.batched is True and num_envs > 1:
        return maker.make_batched(num_envs)
    if settings.workers:
        return Workers(maker, num_envs)
    return InProcess([maker.make() for _ in range(num_envs)], maker)


def random_step(simulator: Simulator, obs: np.ndarray, rng: np.random.Generator) -> Outcome:
    actions, legal = simulator.actions, simulator.observations.legal(obs)
    simulator.send(actions.decode(actions.random(rng, len(obs), legal)))
    return simulator.recv()


def probe_frames(maker: EnvMaker, steps: int) -> Iterator[np.ndarray]:
    """What a random player sees, on an env of its own. The same for every seed."""
    simulator = make_simulator(maker.but(workers=False), 1)
    rng, first = generator(0, "probe"), np.array([0])
    try:
        obs = simulator.reset(first, np.array([env_seed(0, "probe")]))
        for _ in range(steps):
            obs = (outcome := random_step(simulator, obs, rng)).obs
            yield simulator.observations.newest_frame(obs)[0]
            if outcome.terminated[0] or outcome.truncated[0]:
                obs = simulator.reset(first, np.array([UNSEEDED]))
    finally:
        simulator.close()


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
        # The native Atari env reports lost lives whether or not they count.
        self._lives_count = settings.episodic_life or not isinstance(simulator, NativeAtari)
        self._scores = np.zeros(self.num_envs)
        self.lengths = np.zeros(self.num_envs, np.int64)
        self._tally = Tally(self.num_envs, settings.info_keys)

    @property
    def groups(self) -> list["Envs"]:
        return [self]

    def start(self) -> None:
        self._tally.clear()
        self._scores[:], self.lengths[:] = 0, 0
        self.obs = self._restart(np.arange(self.num_envs), all_new_seeds=True)

    def reopen(self, maker: EnvMaker) -> None:
        """After `simulator.close()`. Sets `not_restored` if the episodes had to start anew."""
        self.simulator = make_simulator(maker, self.num_envs)
        self.load_state_dict(self.state_dict())

    def send(self, action: np.ndarray) -> None:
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
        self._require_finite(outcome.obs, outcome.reward)

        reward = np.sign(outcome.reward) if self._settings.clip_rewards else outcome.reward
        terminated, reset = outcome.terminated, outcome.terminated | outcome.truncated
        if self._lives_count:
            terminated = terminated | outcome.life_lost
        transition = Transition(
            self.obs, self._action, reward, outcome.obs, terminated, outcome.truncated, reset
        )
        if outcome.numbers:
            self._tally.add(outcome.numbers)
            transition = transition._replace(info=outcome.numbers)

        self.obs, episodes = outcome.obs, []
        if len(ended := reset.nonzero()[0]):
            for env, score in outcome.scores.items():
                if outcome.continues is None or not outcome.continues[env]:
                    self._scores[env] = score
            if outcome.scores:
                self._require_finite(outcome.obs, self._scores, field="score")
            over = ended if outcome.continues is None else ended[~outcome.continues[ended]]
            episodes = list(map(self.close_episode, over.tolist()))
            self.obs = outcome.obs.copy()
            self.obs[ended] = self._restart(ended)
        return transition, episodes

    def close_episode(self, env: int) -> Episode:
        score, length = float(self._scores[env]), int(self.lengths[env])
        self._scores[env], self.lengths[env] = 0, 0
        return Episode(self.columns.start + env, score, length, self._tally.close(env))

    def _restart(self, envs: np.ndarray, all_new_seeds: bool = False) -> np.ndarray:
        try:
            obs = self.simulator.reset(envs, self._journal.seeds_for(envs, all_new_seeds))
        except BrokenContract as error:
            raise error.at(self._place(error.env)) from None
        self._journal.record_reset(envs, obs)
        self._require_finite(obs, np.zeros(len(envs)), envs)
        return obs

    def _require_finite(
        self,
        obs: np.ndarray,
        reward: np.ndarray,
        envs: np.ndarray | None = None,
        field: str = "reward",
    ) -> None:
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
        if "tally" in state:  # format 1 has none
            self._tally.load_state_dict(state["tally"])
        fresh = self._settings.restore == "fresh"
        replayed = "env.restore=fresh" if fresh else self._journal.replay(self.simulator)
        if isinstance(replayed, str):
            self.not_restored = replayed
            self.start()
        else:
            self.obs, self.not_restored = replayed, None
