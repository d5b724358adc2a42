"""The figures across games: aggregates with their intervals, a performance profile, and curves."""

import math
import textwrap
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rlref.report import aggregates
from rlref.report.figures import MARKERS, WIDTH_INCHES, draw_variant
from rlref.report.games import AcrossGames, Entrant
from rlref.report.style import COLOURS, label_steps, paper_style, save
from rlref.report.tables import STATISTIC_NAMES

_GRID_COLUMNS, _PROFILE_POINTS, _PROFILE_RESAMPLES = 4, 200, 2000
Looks = dict[str, dict[str, Any]]


def write_game_figures(across: AcrossGames, folder: Path) -> int:
    """Returns how many there are. Each set has as many variants as there are colours."""
    count, size = 0, len(COLOURS)
    with paper_style():
        for start in range(0, len(across.entrants), size):
            entrants = across.entrants[start : start + size]
            looks: Looks = {
                entrant.label: {"color": colour, "marker": marker, "ms": 4}
                for entrant, colour, marker in zip(entrants, COLOURS, MARKERS, strict=False)
            }
            figures = {"curves": draw_grid(across, entrants, looks)}
            if compared := [entrant for entrant in entrants if entrant.label in across.estimates]:
                figures["aggregates"] = draw_aggregates(across, looks)
                figures["profile"] = draw_profile(across, compared, looks)
            stem = f"games-{start // size + 1}" if start else "games"
            for name, figure in figures.items():
                for kind in ("png", "pdf"):
                    save(figure, folder / f"{stem}-{name}.{kind}", dpi=300)
            count += len(figures)
    return count


def draw_aggregates(across: AcrossGames, looks: Looks) -> Figure:
    labels = [label for label in across.estimates if label in looks]
    figure = Figure(figsize=(WIDTH_INCHES, 1 + 0.35 * len(labels)), layout="constrained")
    panels = figure.subplots(1, len(STATISTIC_NAMES), sharey=True)
    for axes, (name, title) in zip(panels, STATISTIC_NAMES.items(), strict=True):
        axes.set_title(title, fontsize=9)
        axes.locator_params(axis="x", nbins=3)
        for row, label in enumerate(labels):
            value, low, high = across.estimates[label][name]
            axes.plot(value, row, mec="white", mew=0.5, zorder=3, **looks[label] | {"ms": 6})
            if low is not None:
                axes.hlines(row, low, high, color=looks[label]["color"], lw=5, alpha=0.4)
    panels[0].set_yticks(range(len(labels)), [_wrapped(label, 28) for label in labels])
    panels[0].set_ylim(len(labels) - 0.5, -0.5)
    figure.supxlabel(f"Normalised score over {len(across.shared)} games (1 is human)", fontsize=9)
    return figure


def draw_profile(across: AcrossGames, entrants: list[Entrant], looks: Looks) -> Figure:
    figure = Figure(figsize=(WIDTH_INCHES, 3), layout="constrained")
    axes, scores = figure.subplots(), [entrant.normalized(across.shared) for entrant in entrants]
    pooled = np.concatenate([seeds for games in scores for seeds in games])
    # A game such as Atlantis would squeeze all the others against the axis.
    low, high = pooled.min(), min(pooled.max(), max(8, np.quantile(pooled, 0.75)))
    margin = 0.03 * (high - low) or 0.1
    thresholds = np.linspace(low - margin, high + margin, _PROFILE_POINTS)
    shares = partial(aggregates.profile, thresholds=thresholds)
    for index, (entrant, games) in enumerate(zip(entrants, scores, strict=True)):
        found = aggregates.estimate(shares, games, resamples=_PROFILE_RESAMPLES)
        look = looks[entrant.label]
        axes.plot(thresholds, found.value, markevery=(3 * index, 25), **look)
        if found.low is not None and found.high is not None:
            axes.fill_between(
                thresholds, found.low, found.high, color=look["color"], alpha=0.12, lw=0
            )
    axes.set(xlabel="Normalised score (1 is human)", ylabel="Share of runs above it")
    _add_legend(figure, {entrant.label: looks[entrant.label] for entrant in entrants})
    return figure


def draw_grid(across: AcrossGames, entrants: list[Entrant], looks: Looks) -> Figure:
    rows = math.ceil(len(across.games) / _GRID_COLUMNS)
    columns = math.ceil(len(across.games) / rows)
    figure = Figure(figsize=(WIDTH_INCHES, 0.9 + 1.6 * rows), layout="constrained")
    variants = (variant for entrant in entrants for variant in entrant.by_game.values())
    # Evaluations at the end alone make no curve.
    curved = any(len(run.log.evaluations) > 1 for variant in variants for run in variant.runs)
    source = "Evaluation" if curved else "Training"
    for index, baseline in enumerate(across.games):
        axes = figure.add_subplot(rows, columns, index + 1)
        axes.set_title(_wrapped(baseline.game, 80 // columns), fontsize=9)
        for entrant in entrants:
            if variant := entrant.by_game.get(baseline.game):
                draw_variant(axes, variant, source, "steps", looks[entrant.label])
        label_steps(axes)
        axes.locator_params(nbins=4)
        axes.set_xlim(left=0)
        if index < len(across.games) - columns:
            axes.set_xlabel("")
    figure.supylabel(f"{source} return", fontsize=9)
    _add_legend(figure, looks)
    return figure


def _wrapped(label: str, width: int) -> str:
    return textwrap.fill(label, width, max_lines=3)


def _add_legend(figure: Figure, looks: Looks) -> None:
    labels = [_wrapped(label, 80) for label in looks]
    columns = max(1, 100 // (min(80, max(map(len, labels))) + 8))
    figure.set_figheight(figure.get_figheight() + 0.18 * (len(labels) // columns))
    handles = [Line2D([], [], **look) for look in looks.values()]
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, fontsize=8)
