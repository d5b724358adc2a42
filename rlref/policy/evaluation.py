"""Scoring a policy on envs and seeds of its own."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from rlref.envs.contract import BrokenContract
from rlref.envs.infos import Tally, means_of
from rlref.envs.lookup import FROM_PYTHON, registered_spec
from rlref.envs.make import ATARI_MAX_FRAMES, EnvMaker
from rlref.envs.outcome import Simulator
from rlref.errors import NonFiniteError
from rlref.maths.seeds import env_seed, generator
from rlref.policy.policy import Policy

DEFAULT_CAP_STEPS = 10_000


@dataclass(frozen=True)
class Protocol:
    seeds: tuple[int, ...]  # one per episode
    max_episode_steps: int
    deterministic: bool = True
    epsilon: float = 0.0
    max_rewardless_steps: int | None = None


@dataclass(frozen=True)
class Scores:
    returns: list[float]
    lengths: list[int]
    truncated: int  # episodes that were cut, and did not end by themselves
    numbers: dict[str, float] = field(default_factory=dict)  # from the infos, as means

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def std(self) -> float:
        return float(np.std(self.returns))


def episode_seeds(episodes: int, seed: int, purpose: str, *indices: int) -> tuple[int, ...]:
    return tuple(env_seed(seed, purpose, *indices, episode) for episode in range(episodes))


def evaluation_env(maker: EnvMaker, cap: int | None) -> tuple[EnvMaker, int]:
    """The env to evaluate on, and the cap on its episodes: there always is one."""
    maker, settings = maker.for_evaluation(), maker.settings
    if settings.max_episode_steps is not None:
        cap = cap or settings.max_episode_steps
        return maker.but(max_episode_steps=cap), cap
    limit_frames = ATARI_MAX_FRAMES if settings.game is not None else None
    if maker.factory is None and settings.id not in (None, FROM_PYTHON):
        spec = registered_spec(str(settings.id))
        limit_frames = spec.max_episode_steps if spec else None
    if limit_frames is None:
        return maker, cap or DEFAULT_CAP_STEPS
    limit = -(-limit_frames // settings.frame_skip)
    return maker, min(cap or limit, limit)


@dataclass
class _Game:
    simulator: Simulator
    episode: int
    obs: np.ndarray
    state: np.ndarray
    rng: np.random.Generator
    tally: Tally
    rewardless_steps: int = 0


def play(
    policy: Policy,
    simulators: list[Simulator],
    protocol: Protocol,
    should_stop: Callable[[], bool] = bool,
) -> Scores | None:
    """Plays each episode to its end, on simulators of one env each. None if stopped early.

    The number of episodes is fixed in advance: taking the first to finish would favour short ones.
    """
    count = len(protocol.seeds)
    returns, lengths, truncated = [0.0] * count, [0] * count, 0
    idle, started = list(simulators), 0
    games: list[_Game] = []
    numbers: list[dict[str, float]] = []

    def place(episode: int, step: int) -> str:
        return f"step {step} of evaluation episode {episode} (env seed {protocol.seeds[episode]})"

    while games or started < count:
        if should_stop():
            return None
        while idle and started < count:
            simulator, seed = idle.pop(), protocol.seeds[started]
            try:
                obs = simulator.reset(np.array([0]), np.array([seed]))
            except BrokenContract as error:
                raise error.at(place(started, 0)) from None
            rng, tally = generator(seed, "actions"), Tally(1, policy.maker.settings.info_keys)
            games.append(_Game(simulator, started, obs, policy.first_state(1), rng, tally))
            started += 1
        obs, rngs = np.concatenate([game.obs for game in games]), [game.rng for game in games]
        state = np.concatenate([game.state for game in games])
        action, state = policy.respond(obs, state, rngs, protocol.deterministic, protocol.epsilon)
        actions = policy.actions.decode(action)
        for row, game in enumerate(games):
            game.state = state[row : row + 1]
            game.simulator.send(actions[row : row + 1])
        playing = []
        for game in games:
            episode = game.episode
            lengths[episode] += 1
            try:
                outcome = game.simulator.recv()
            except BrokenContract as error:
                raise error.at(place(episode, lengths[episode])) from None
            game.obs = outcome.obs
            if outcome.numbers:
                game.tally.add(outcome.numbers)
            returns[episode] = outcome.scores.get(0, returns[episode] + float(outcome.reward[0]))
            for part, value in (("reward", np.array(returns[episode])), ("observation", game.obs)):
                if value.dtype.kind == "f" and not np.isfinite(value).all():
                    raise NonFiniteError(
                        f"The {part} is NaN or infinite at {place(episode, lengths[episode])}. "
                        "Fix the env."
                    )
            cut = outcome.truncated[0] or lengths[episode] >= protocol.max_episode_steps
            game.rewardless_steps = 0 if outcome.reward[0] else game.rewardless_steps + 1
            if (
                outcome.terminated[0]
                or cut
                or game.rewardless_steps == protocol.max_rewardless_steps
            ):
                truncated += not outcome.terminated[0]
                numbers.append(game.tally.close(0))
                idle.append(game.simulator)
            else:
                playing.append(game)
        games = playing
    return Scores(returns, lengths, truncated, means_of(numbers))
