"""Statistics across games (Agarwal et al. 2021, "... at the Edge of the Statistical Precipice").

`games` holds an array per game, whose last axis is its seeds' normalised scores. Leading axes are
resamples. Each game weighs the same, whatever its number of seeds.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlref.report.statistics import CONFIDENCE

RESAMPLES, RESAMPLES_AT_ONCE = 10_000, 250
FEWER_RESAMPLES = 2000  # for the costly statistics: improvement and profile
Games = Sequence[np.ndarray]


class Estimate(NamedTuple):
    value: Any  # a number, or an array for a profile
    low: Any = None  # None if no game has two seeds
    high: Any = None


def _game_means(games: Games) -> np.ndarray:
    return np.stack([seeds.mean(axis=-1) for seeds in games], axis=-1)


def mean(games: Games) -> np.ndarray:
    return _game_means(games).mean(axis=-1)


def median(games: Games) -> np.ndarray:
    return np.median(_game_means(games), axis=-1)


def optimality_gap(games: Games) -> np.ndarray:
    return 1 - mean([np.minimum(seeds, 1) for seeds in games])


def iqm(games: Games) -> np.ndarray:
    """The mean of all runs without the top and bottom quarter, rounded down to whole runs."""
    scores, counts = np.concatenate(games, axis=-1), [seeds.shape[-1] for seeds in games]
    order = scores.argsort(axis=-1)
    weights = np.repeat(1 / (len(games) * np.array(counts)), counts)[order]
    cut, above = sum(counts) // 4 / sum(counts), weights.cumsum(axis=-1)
    kept = above.clip(cut, 1 - cut) - (above - weights).clip(cut, 1 - cut)
    return (np.take_along_axis(scores, order, axis=-1) * kept).sum(axis=-1) / (1 - 2 * cut)


STATISTICS = {"median": median, "iqm": iqm, "mean": mean, "optimality_gap": optimality_gap}
TITLES = {"median": "Median", "iqm": "IQM", "mean": "Mean", "optimality_gap": "Optimality gap"}


def improvement(first: Games, second: Games) -> np.ndarray:
    """The chance that a run of the first beats one of the second on a random game; ties half."""
    signs = (np.sign(a[..., :, None] - b[..., None, :]) for a, b in zip(first, second, strict=True))
    return (1 + np.mean([sign.mean(axis=(-2, -1)) for sign in signs], axis=0)) / 2


def profile(games: Games, thresholds: np.ndarray) -> np.ndarray:
    """The share of runs above each threshold."""
    return mean([seeds[..., None, :] > thresholds[:, None] for seeds in games])


def estimate(
    statistic: Callable[..., np.ndarray], *samples: Games, resamples: int = RESAMPLES
) -> Estimate:
    """With a stratified bootstrap's percentile interval: seeds are redrawn within each game."""
    value, rng = statistic(*samples), np.random.default_rng(0)
    if any(all(len(seeds) == 1 for seeds in games) for games in samples):
        return Estimate(value)

    def redrawn(games: Games) -> Games:
        return [rng.choice(seeds, (RESAMPLES_AT_ONCE, len(seeds))) for seeds in games]

    draws = [statistic(*map(redrawn, samples)) for _ in range(resamples // RESAMPLES_AT_ONCE)]
    tails = [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]
    return Estimate(value, *np.quantile(np.concatenate(draws), tails, axis=0))
