"""Scoring a policy on envs and seeds of its own."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from time import monotonic
from typing import NamedTuple

import numpy as np

from rlref.envs.batched import Batched
from rlref.envs.contract import BrokenContract
from rlref.envs.infos import Tally, means_of
from rlref.envs.make import EnvMaker
from rlref.envs.outcome import Simulator
from rlref.envs.vector import Envs
from rlref.errors import NonFiniteError
from rlref.maths.seeds import env_seed, generator
from rlref.policy.policy import Policy

log = logging.getLogger(__name__)

DEFAULT_CAP_STEPS = 10_000
"""For an env that is known, or has been found, to be endless."""
ENDLESS_STEPS, ENDLESS_SECONDS = 1_000_000, 120.0
"""It is found so by an episode this long, or by the first long one going on for this long."""


@dataclass(frozen=True)
class Protocol:
    seeds: tuple[int, ...]  # one per episode
    max_episode_steps: int | None  # None: each episode is played to its end, if it has one
    deterministic: bool = True
    epsilon: float = 0.0
    max_rewardless_steps: int | None = None

    def cuts(self, length: int, rewardless_steps: int) -> bool:
        cap = self.max_episode_steps or ENDLESS_STEPS
        return length >= cap or rewardless_steps == self.max_rewardless_steps

    def capped(self) -> "Protocol":
        return replace(self, max_episode_steps=self.max_episode_steps or DEFAULT_CAP_STEPS)


class _Played(NamedTuple):
    number: int
    score: float
    length: int
    numbers: Mapping[str, float]
    terminated: bool
    ended: bool  # by the env, and not by the protocol


class Scores:
    def __init__(self, episodes: Sequence[_Played], protocol: Protocol) -> None:
        self.protocol = protocol  # as it was played: with a cap, if the env turned out endless
        self.cut = sum(not episode.ended for episode in episodes)
        self.returns = [episode.score for episode in episodes]
        self.lengths = [episode.length for episode in episodes]
        self.mean, self.std = float(np.mean(self.returns)), float(np.std(self.returns))
        self.truncated = sum(not episode.terminated for episode in episodes)
        self.numbers = means_of([episode.numbers for episode in episodes])  # from the infos


def episode_seeds(episodes: int, seed: int, purpose: str, *indices: int) -> tuple[int, ...]:
    return tuple(env_seed(seed, purpose, *indices, episode) for episode in range(episodes))


def evaluation_env(maker: EnvMaker, cap: int | None) -> tuple[EnvMaker, int | None]:
    """The env to evaluate on, and the cap on its episodes, if one is known."""
    maker, settings = maker.for_evaluation(), maker.settings
    if settings.max_episode_steps is not None:
        cap = cap or settings.max_episode_steps
        return maker.but(max_episode_steps=cap), cap
    source = maker.source()
    if (limit_frames := source.limit_frames) is None:
        # These games go on for as long as the player lasts, or dawdles.
        home = getattr(source.constructor, "__module__", "")
        endless = home.startswith(("gymnasium.envs.", "minatar.")) and maker.factory is None
        return maker, cap or (DEFAULT_CAP_STEPS if endless else None)
    limit = -(-limit_frames // settings.frame_skip)
    return maker, min(cap or limit, limit)


def play(
    policy: Policy,
    simulators: Sequence[Simulator],
    protocol: Protocol,
    should_stop: Callable[[], bool] = bool,
) -> Scores | None:
    """Plays on simulators of one env each, or on one vector env. None if stopped early.

    The number of episodes is fixed in advance: taking the first to finish would favour short ones.
    """
    if isinstance(simulators[0], Batched):
        steps = _step_together(policy, simulators[0], protocol)
    else:
        steps = _step_apart(policy, simulators, protocol)
    played: list[_Played] = []
    quiet_steps, longest, deadline = 0, 0, np.inf  # since an episode last ended
    while len(played) < len(protocol.seeds):
        if should_stop():
            return None
        played += (over := next(steps))
        quiet_steps, deadline = (0, np.inf) if over else (quiet_steps + 1, deadline)
        longest = max([longest, *(episode.length for episode in over)])
        if protocol.max_episode_steps is not None:
            continue
        if quiet_steps == DEFAULT_CAP_STEPS >= longest:
            log.info(
                f"An evaluation episode has lasted {quiet_steps:,} steps. It is played on, for up "
                f"to {ENDLESS_STEPS:,} steps or {ENDLESS_SECONDS:.0f} s, to see if it has an end."
            )
            deadline = monotonic() + ENDLESS_SECONDS
        if monotonic() > deadline or any(x.length >= ENDLESS_STEPS and not x.ended for x in over):
            log.info(
                f"It has none so far, so episodes are cut at {DEFAULT_CAP_STEPS:,} steps. For "
                "another cap, set eval.max_episode_steps."
            )
            return play(policy, simulators, protocol.capped(), should_stop)
    return Scores(sorted(played), protocol)


class _Game:
    """An episode on a single env, from that episode's own seed."""

    def __init__(self, simulator: Simulator, number: int, seed: int, policy: Policy) -> None:
        self.simulator, self._number, self._seed = simulator, number, seed
        self.rng, self.state = generator(seed, "actions"), policy.first_state(1)
        self._tally = Tally(1, policy.maker.settings.info_keys)
        self._score, self.length, self._rewardless_steps = 0.0, 0, 0
        try:
            self.obs = simulator.reset(np.array([0]), np.array([seed]))
        except BrokenContract as error:
            raise error.at(self._place()) from None

    def _place(self) -> str:
        return f"step {self.length} of evaluation episode {self._number} (env seed {self._seed})"

    def recv(self, protocol: Protocol) -> _Played | None:
        """Takes in a step. None if the episode goes on."""
        self.length += 1
        try:
            outcome = self.simulator.recv()
        except BrokenContract as error:
            raise error.at(self._place()) from None
        self.obs, reward, terminated = outcome.obs, float(outcome.reward[0]), outcome.terminated[0]
        self._score = outcome.scores.get(0, self._score + reward)
        self._rewardless_steps = 0 if reward else self._rewardless_steps + 1
        if outcome.numbers:
            self._tally.add(outcome.numbers)
        for part, value in (("reward", np.array(self._score)), ("observation", self.obs)):
            if value.dtype.kind == "f" and not np.isfinite(value).all():
                place = self._place()
                raise NonFiniteError(f"The {part} is NaN or infinite at {place}. Fix the env.")
        ended = terminated or outcome.truncated[0]
        if ended or protocol.cuts(self.length, self._rewardless_steps):
            numbers = self._tally.close(0)
            return _Played(self._number, self._score, self.length, numbers, terminated, ended)
        return None


def _step_apart(
    policy: Policy, simulators: Sequence[Simulator], protocol: Protocol
) -> Iterator[list[_Played]]:
    """Yields the episodes that each step ends. An env that is free takes the next episode."""
    idle, waiting = list(simulators), deque(enumerate(protocol.seeds))
    games: list[_Game] = []
    in_doubt = protocol.max_episode_steps is None  # whether long episodes end
    while games or waiting:
        while idle and waiting:
            games.append(_Game(idle.pop(), *waiting.popleft(), policy))
        scouting = in_doubt and games[0].length >= DEFAULT_CAP_STEPS
        active = games[:1] if scouting else games  # one is enough to find out
        obs, rngs = np.concatenate([game.obs for game in active]), [game.rng for game in active]
        state = np.concatenate([game.state for game in active])
        action, state = policy.respond(obs, state, rngs, protocol.deterministic, protocol.epsilon)
        env_action = policy.actions.decode(action)
        for row, game in enumerate(active):
            game.state = state[row : row + 1]
            game.simulator.send(env_action[row : row + 1])
        over = {game: played for game in active if (played := game.recv(protocol))}
        in_doubt = in_doubt and not (scouting and over)
        idle += [game.simulator for game in over]
        games = [game for game in games if game not in over]
        yield list(over.values())


def _step_together(policy: Policy, vector: Batched, protocol: Protocol) -> Iterator[list[_Played]]:
    """The same for envs that can only be seeded and stepped all together.

    Each has its share of the episodes in advance, and plays on once it has had them: it may be a
    teammate of one that has not. One that is cut at the cap waits until all are started again.
    """
    count, size = len(protocol.seeds), vector.num_envs
    envs = Envs(vector, replace(policy.maker.settings, restore="fresh"), protocol.seeds[0])
    rngs = [generator(seed, "actions") for seed in protocol.seeds]
    filler = generator(protocol.seeds[0], "others")
    number = np.arange(size)  # of each env's episode
    while playing := np.flatnonzero(number < count).tolist():
        envs.start()
        state, rewardless = policy.first_state(size), np.zeros(size, int)
        while playing:
            own = [filler] * size
            for env in playing:
                own[env] = rngs[number[env]]
            action, state = policy.respond(
                envs.obs, state, own, protocol.deterministic, protocol.epsilon
            )
            envs.send(action)
            transition, episodes = envs.recv()
            state[transition.reset] = 0
            rewardless = np.where(transition.reset | (transition.reward != 0), 0, rewardless + 1)
            ended, over = {episode.env: episode for episode in episodes}, []
            for env in playing.copy():
                if env in ended or protocol.cuts(envs.lengths[env], rewardless[env]):
                    _, score, length, numbers = ended.get(env) or envs.close_episode(env)
                    ending = transition.terminated[env], env in ended
                    over.append(_Played(number[env], score, length, numbers, *ending))
                    number[env] += size
                    if env not in ended or number[env] >= count:
                        playing.remove(env)
            yield over
