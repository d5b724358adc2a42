"""Scoring a policy on envs and seeds of its own."""

import logging
import random
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from rlref.envs.batched import Batched
from rlref.envs.contract import BrokenContract
from rlref.envs.infos import Tally, means_of
from rlref.envs.make import EnvMaker
from rlref.envs.outcome import Simulator
from rlref.envs.taps import cue, vector_seed
from rlref.envs.vector import Envs
from rlref.errors import NonFiniteError
from rlref.maths.seeds import env_seed, generator
from rlref.policy.baselines import Baseline
from rlref.policy.policy import Policy
from rlref.policy.random_state import keeping_random_state
from rlref.policy.trace import Trace
from rlref.settings.env import EnvSettings

log = logging.getLogger(__name__)

DEFAULT_CAP_STEPS = 10_000
"""For an env that is known, or has been found, to be endless."""
ENDLESS_STEPS, ENDLESS_SECONDS = 1_000_000, 120.0
"""It is found so by an episode this long, or by the first long one going on for this long."""
Player = Policy | Baseline


@dataclass(frozen=True)
class Protocol:
    seeds: tuple[int, ...]  # one per episode
    max_episode_steps: int | None  # None: each episode is played to its end, if it has one
    deterministic: bool = True
    epsilon: float = 0.0
    max_rewardless_steps: int | None = None
    scenarios: tuple[dict[str, Any], ...] = ()  # each has an equal run of the episodes
    seed: int | None = None  # that the episodes' own came from

    @property
    def repeats(self) -> int:
        return len(self.seeds) // max(len(self.scenarios), 1)

    def scenario(self, episode: int) -> dict[str, Any] | None:
        return self.scenarios[episode // self.repeats] if self.scenarios else None

    def rounds(self, size: int) -> Iterator[range]:
        """The episodes that a vector env begins with each reset, which has one `options`."""
        for first in range(0, len(self.seeds), self.repeats):
            episodes = range(first, first + self.repeats)
            yield from (episodes[start : start + size] for start in range(0, self.repeats, size))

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
        self.infos = [episode.numbers for episode in episodes]
        self.numbers = means_of(self.infos)

    def record(self) -> dict[str, Any]:
        names = ("returns", "lengths", "mean", "std", "truncated", "cut")
        record = {name: getattr(self, name) for name in names}
        if self.numbers:
            record |= {"info": self.numbers, "episode_infos": self.infos}
        return record | {name: x for name, x in self.numbers.items() if name == "success_rate"}


def episode_seeds(episodes: int, seed: int, purpose: str) -> tuple[int, ...]:
    return tuple(env_seed(seed, purpose, episode) for episode in range(episodes))


def _seed_globally(seed: int) -> None:
    """For an env or a baseline that has no generator of its own."""
    random.seed(seed)
    np.random.seed(seed)


def _global_state() -> tuple[Any, ...]:
    _, words, position, *_ = np.random.get_state()
    return random.getstate(), words.tobytes(), position  # type: ignore[attr-defined]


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


@keeping_random_state()
def play(
    policy: Player,
    simulators: Sequence[Simulator],
    protocol: Protocol,
    env: EnvSettings,
    should_stop: Callable[[], bool] = bool,
    trace: Trace | None = None,
) -> Scores | None:
    """Plays on simulators of one env each, or on one vector env. None if stopped early.

    The number of episodes is fixed in advance: taking the first to finish would favour short ones.
    """
    if trace is not None:
        trace.clear()
    if isinstance(simulators[0], Batched):
        steps = _step_together(policy, simulators[0], protocol, env, trace)
    else:
        steps = _step_apart(policy, simulators, protocol, env, trace)
    played: list[_Played] = []
    quiet_steps, longest, deadline = 0, 0, np.inf  # since an episode last ended
    while len(played) < len(protocol.seeds):
        if should_stop():
            return None
        if (over := next(steps, None)) is None:
            return play(policy, simulators[:1], protocol, env, should_stop, trace)
        played += over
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
            return play(policy, simulators, protocol.capped(), env, should_stop, trace)
    return Scores(sorted(played), protocol)


class _Game:
    """An episode on a single env, from that episode's own seed."""

    def __init__(
        self,
        simulator: Simulator,
        number: int,
        protocol: Protocol,
        policy: Player,
        env: EnvSettings,
    ) -> None:
        seed = protocol.seeds[number]
        self.simulator, self.number, self._seed = simulator, number, seed
        self.rng, self.state = generator(seed, "actions"), policy.first_state(1)
        self._tally = Tally(1, env.info_keys)
        self._score, self.length, self._rewardless_steps = 0.0, 0, 0
        cue(simulator, protocol.scenario(number))
        _seed_globally(seed)
        try:
            self.obs = simulator.reset(np.array([0]), np.array([seed]))
        except BrokenContract as error:
            raise error.at(self._place()) from None

    def _place(self) -> str:
        return f"step {self.length} of evaluation episode {self.number} (env seed {self._seed})"

    def recv(self, protocol: Protocol) -> _Played | None:
        """Takes in a step. None if the episode goes on."""
        self.length += 1
        try:
            outcome = self.outcome = self.simulator.recv()
        except BrokenContract as error:
            raise error.at(self._place()) from None
        self.obs, reward, terminated = outcome.obs, float(outcome.reward[0]), outcome.terminated[0]
        self._score = outcome.scores.get(0, self._score + reward)
        self._rewardless_steps = 0 if reward else self._rewardless_steps + 1
        if outcome.numbers:
            self._tally.add(outcome.numbers)
        seen = self.simulator.observations.seen(self.obs)  # bytes may hold floats beside a camera
        for part, value in (("reward", np.array(self._score)), ("observation", seen)):
            if value.dtype.kind == "f" and not np.isfinite(value).all():
                place = self._place()
                raise NonFiniteError(f"The {part} is NaN or infinite at {place}. Fix the env.")
        ended = terminated or outcome.truncated[0]
        if ended or protocol.cuts(self.length, self._rewardless_steps):
            numbers = self._tally.close(0)
            return _Played(self.number, self._score, self.length, numbers, terminated, ended)
        return None


def _step_apart(
    policy: Player,
    simulators: Sequence[Simulator],
    protocol: Protocol,
    env: EnvSettings,
    trace: Trace | None,
) -> Iterator[list[_Played]]:
    """Yields the episodes that each step ends. An env that is free takes the next episode.

    It gives up if the envs draw from a global generator, where each would disturb the others.
    """
    idle, waiting = list(simulators), deque(range(len(protocol.seeds)))
    games: list[_Game] = []
    in_doubt = protocol.max_episode_steps is None  # whether long episodes end
    while games or waiting:
        while idle and waiting:
            games.append(_Game(idle.pop(), waiting.popleft(), protocol, policy, env))
            as_seeded = _global_state()
        scouting = in_doubt and games[0].length >= DEFAULT_CAP_STEPS
        active = games[:1] if scouting else games  # one is enough to find out
        obs, rngs = np.concatenate([game.obs for game in active]), [game.rng for game in active]
        state = np.concatenate([game.state for game in active])
        action, after = policy.respond(obs, state, rngs, protocol.deterministic, protocol.epsilon)
        env_action = policy.actions.decode(action)
        for row, game in enumerate(active):
            game.state = after[row : row + 1]
            game.simulator.send(env_action[row : row + 1])
        over = {game: played for game in active if (played := game.recv(protocol))}
        if trace is not None:
            for row, game in enumerate(active):
                info = {key: game.outcome.numbers[key][0] for key in env.info_keys}
                step = game.number, game.length - 1, game.outcome.reward[0]
                trace.add(policy, *step, info, obs[row], state[row], action[row])
        if over and len(simulators) > 1 and _global_state() != as_seeded:
            return
        in_doubt = in_doubt and not (scouting and over)
        idle += [game.simulator for game in over]
        games = [game for game in games if game not in over]
        yield list(over.values())


def _step_together(
    policy: Player, vector: Batched, protocol: Protocol, settings: EnvSettings, trace: Trace | None
) -> Iterator[list[_Played]]:
    """The same for envs that can only be reset and stepped all together.

    After each reset an env has one episode that counts, since the next would depend on how that one
    went. It plays on all the same: it may be a teammate of one that has not finished.
    """
    size = vector.num_envs
    envs = Envs(vector, replace(settings, restore="fresh", clip_rewards=False), 0)
    for numbers in protocol.rounds(size):
        seeds = [protocol.seeds[number] for number in numbers]
        rngs = [generator(seed, "actions") for seed in seeds]
        rngs += [generator(seeds[0], "others")] * (size - len(seeds))
        cue(vector, protocol.scenario(numbers[0]), seed=vector_seed(vector, seeds))
        _seed_globally(seeds[0])
        envs.start()
        state, rewardless = policy.first_state(size), np.zeros(size, int)
        playing = dict(enumerate(numbers))
        while playing:
            obs, lengths = envs.obs, envs.lengths.copy()
            action, after = policy.respond(
                obs, state, rngs, protocol.deterministic, protocol.epsilon
            )
            envs.send(action)
            transition, episodes = envs.recv()
            rewardless = np.where(transition.reward != 0, 0, rewardless + 1)
            ended, over = {episode.env: episode for episode in episodes}, []
            for env, number in list(playing.items()):
                if trace is not None:
                    info = {key: transition.info[key][env] for key in settings.info_keys}
                    step = number, lengths[env], transition.reward[env]
                    trace.add(policy, *step, info, obs[env], state[env], action[env])
                if env in ended or protocol.cuts(envs.lengths[env], rewardless[env]):
                    _, score, length, totals = ended.get(env) or envs.close_episode(env)
                    ending = transition.terminated[env], env in ended
                    over.append(_Played(playing.pop(env), score, length, totals, *ending))
            state = np.where(transition.reset[:, None], 0, after)
            yield over
