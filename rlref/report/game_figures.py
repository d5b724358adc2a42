"""The figures across games: aggregates with their intervals, a performance profile, and curves."""

import math
import textwrap
from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from rlref.report import aggregates, style
from rlref.report.aggregates import FEWER_RESAMPLES, estimate
from rlref.report.figures import draw_variant
from rlref.report.games import AcrossGames

_GRID_COLUMNS, _PROFILE_POINTS = 4, 200
Looks = dict[str, style.Look]  # by the label of each variant to draw


def game_figures(across: AcrossGames) -> Iterator[tuple[str, Figure]]:
    """Each with its file's stem."""
    for number, labels in enumerate(style.pages(list(across.variants)), start=1):
        stem = f"games-{number}" if number > 1 else "games"
        looks: Looks = dict(zip(labels, style.LOOKS, strict=False))
        yield f"{stem}-curves", _draw_grid(across, looks)
        if compared := {label: looks[label] for label in across.estimates if label in looks}:
            yield f"{stem}-aggregates", _draw_aggregates(across, compared)
            yield f"{stem}-profile", _draw_profile(across, compared)


def _draw_aggregates(across: AcrossGames, looks: Looks) -> Figure:
    figure = Figure(figsize=(style.WIDTH_INCHES, 1 + 0.35 * len(looks)), layout="constrained")
    panels = figure.subplots(1, len(aggregates.TITLES), sharey=True)
    for axes, (name, title) in zip(panels, aggregates.TITLES.items(), strict=True):
        axes.set_title(title, fontsize=9)
        axes.locator_params(axis="x", nbins=3)
        for row, (label, look) in enumerate(looks.items()):
            value, low, high = across.estimates[label][name]
            axes.plot(value, row, mec="white", mew=0.5, zorder=3, **look | {"ms": 6})
            if low is not None:
                axes.hlines(row, low, high, color=look["color"], lw=5, alpha=0.4)
    panels[0].set_yticks(range(len(looks)), [_wrapped(label, 28) for label in looks])
    panels[0].set_ylim(len(looks) - 0.5, -0.5)
    games = len(next(iter(across.scores.values())))
    figure.supxlabel(f"Normalised score over {games} games (1 is human)", fontsize=9)
    return figure


def _draw_profile(across: AcrossGames, looks: Looks) -> Figure:
    figure = Figure(figsize=(style.WIDTH_INCHES, 3), layout="constrained")
    axes = figure.subplots()
    pooled = np.concatenate([seeds for label in looks for seeds in across.scores[label]])
    # A game such as Atlantis would squeeze all the others against the axis.
    least, most = pooled.min(), min(pooled.max(), max(8, np.quantile(pooled, 0.75)))
    margin = 0.03 * (most - least) or 0.1
    thresholds = np.linspace(least - margin, most + margin, _PROFILE_POINTS)
    profile = partial(aggregates.profile, thresholds=thresholds)
    for index, (label, look) in enumerate(looks.items()):
        shares, low, high = estimate(profile, across.scores[label], resamples=FEWER_RESAMPLES)
        axes.plot(thresholds, shares, markevery=(3 * index, 25), **look)
        if low is not None:
            axes.fill_between(thresholds, low, high, color=look["color"], alpha=0.12, lw=0)
    axes.set(xlabel="Normalised score (1 is human)", ylabel="Share of runs above it")
    style.add_legend(figure, [_wrapped(label, 80) for label in looks], looks.values())
    return figure


def _draw_grid(across: AcrossGames, looks: Looks) -> Figure:
    rows = math.ceil(len(across.games) / _GRID_COLUMNS)
    columns = math.ceil(len(across.games) / rows)
    figure = Figure(figsize=(style.WIDTH_INCHES, 0.9 + 1.6 * rows), layout="constrained")
    variants = (variant for label in looks for variant in across.variants[label].values())
    # Evaluations at the end alone make no curve.
    curved = any(len(run.log.evaluations) > 1 for variant in variants for run in variant.runs)
    source = "Evaluation" if curved else "Training"
    for index, game in enumerate(across.games):
        axes = figure.add_subplot(rows, columns, index + 1)
        axes.set_title(_wrapped(game.game, 80 // columns), fontsize=9)
        for label, look in looks.items():
            if variant := across.variants[label].get(game):
                draw_variant(axes, variant, source, "steps", look)
        style.label_steps(axes)
        axes.locator_params(nbins=4)
        axes.set_xlim(left=0)
        if index < len(across.games) - columns:
            axes.set_xlabel("")
    figure.supylabel(f"{source} return", fontsize=9)
    style.add_legend(figure, [_wrapped(label, 80) for label in looks], looks.values())
    return figure


def _wrapped(label: str, width: int) -> str:
    return textwrap.fill(label, width, max_lines=3)
