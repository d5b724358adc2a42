"""The panel that each run leaves in its own folder."""

import math
import textwrap
from contextlib import suppress
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rlref.report.episodes import Measure
from rlref.report.fonts import make_legible
from rlref.report.metrics import Log
from rlref.report.runs import LeftOut, apply_record, read_run, show
from rlref.report.style import COLOURS, draw_baselines, label_steps, paper_style, save
from rlref.settings.keys import Flat

_DIAGNOSTICS = ("approx_kl", "explained_variance", "q", "entropy", "loss", "epsilon")
"""The first three that the agent logs are drawn."""
_COLUMNS, _MOST_INFO_KEYS = 4, 8


def plot_run(run_dir: Path) -> Path:
    """Writes curve.png from the folder's files, and returns its path."""
    path = run_dir / "curve.png"
    with paper_style():
        figure = panel(run_dir)
        make_legible(figure)
        save(figure, path, dpi=110)
    return path


def panel(run_dir: Path) -> Figure:
    """Laid out by hand, since matplotlib's layout would take as long as the drawing."""
    run = read_run(run_dir, run_dir.name, more_keys=_keys_to_draw)
    with suppress(LeftOut):  # the summary, which vouches for the record, is written after this
        apply_record(run, run_dir, Measure())
    log, keys = run.log, _keys_to_draw(run.config)
    logged = [key for key in keys if len(log.series[key]) and not key.startswith("eval/")]
    diagnostics = [key for key in logged if key.startswith("train/")]
    small = [key for key in logged if key not in diagnostics[3:]]
    height = 3.7 + 1.9 * (rows := math.ceil(len(small) / _COLUMNS))
    figure = Figure(figsize=(10, height))
    margins = {"left": 0.07, "right": 0.98, "top": 1 - 0.5 / height, "bottom": 0.5 / height}
    spacing = {"height_ratios": [2.2] + [1] * rows, "hspace": 0.48, "wspace": 0.3}
    grid = figure.add_gridspec(1 + rows, _COLUMNS, **margins, **spacing)
    title = f"{run.agent} on {run.env_names[0]}, seed {run.config['seed']}"
    draw_run(axes := figure.add_subplot(grid[0, :], title=textwrap.shorten(title, 110)), log)
    draw_baselines(axes, {name: each.score for name, each in run.baselines.items()})
    if run.score is not None:
        axes.plot(run.steps, run.score, "*", color="black", ms=9, label="Final evaluation")
    if axes.lines:
        axes.legend(fontsize=8)
    for place, key in enumerate(small, _COLUMNS):
        axes = figure.add_subplot(grid[place])
        axes.set_title(show(key.removeprefix("episode/"))[:32], fontsize=9, y=1)
        axes.plot(*log.series[key].smoothed(0.05 * log.last_step), color=COLOURS[0], lw=1)
        if key.startswith("episode/"):
            axes.plot(
                *log.series[_in_evaluation(key)].means(), "o--", color=COLOURS[1], ms=3, lw=0.8
            )
        if key == "train/explained_variance":  # a solved task leaves none, and it plunges
            axes.set_ylim(-1, 1)
        label_steps(axes, ticks=2)
        axes.set(xlabel="", xlim=(0, 1.02 * max(log.last_step, 1)))
        axes.yaxis.set_major_locator(MaxNLocator(3))
    return figure


def _in_evaluation(key: str) -> str:
    return "eval/success_rate" if key == "episode/success" else key.replace("episode/", "eval/", 1)


def _keys_to_draw(config: Flat) -> list[str]:
    names = (config.get("env.info_keys") or [])[:_MOST_INFO_KEYS]
    infos = [f"episode/{name}{end}" for name in names for end in ("_sum", "")]
    keys = ["episode/length", *(f"train/{name}" for name in _DIAGNOSTICS)]
    keys += ["episode/success", *infos]
    return keys + [_in_evaluation(key) for key in keys if key.startswith("episode/")]


def draw_run(axes: Axes, log: Log) -> None:
    if len(log.episodes):
        smoothed = log.training_curve(log.last_step)
        axes.plot(*log.episodes.means(), ".", color=COLOURS[0], alpha=0.25, ms=3, mew=0)
        axes.plot(*smoothed, color=COLOURS[0], label="Training episodes, smoothed")
    if log.evaluations:
        curve = log.evaluation_curve()
        axes.plot(*curve, "o--", color=COLOURS[1], ms=4, lw=1, label="Periodic evaluation")
    if not axes.lines:
        axes.text(0.5, 0.5, "No episode has finished", ha="center", transform=axes.transAxes)
    axes.set_xlim(0, 1.02 * max(log.last_step, 1))
    axes.set_ylabel("Return")
    label_steps(axes)
