"""The learning curve that each run leaves in its own folder."""

import textwrap
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rlref.report.fonts import make_legible
from rlref.report.metrics import Log
from rlref.report.runs import read_run
from rlref.report.style import COLOURS, label_steps, paper_style, save


def plot_run(run_dir: Path) -> Path:
    """Writes curve.png from the folder's config.yaml and metrics.jsonl, and returns its path."""
    run, path = read_run(run_dir, run_dir.name), run_dir / "curve.png"
    title = f"{run.agent} on {run.env_names[0]}, seed {run.config['seed']}"
    with paper_style():
        figure = Figure(figsize=(6, 3.6), layout="constrained")
        axes = figure.add_subplot()
        axes.set_title(textwrap.fill(title, 70, max_lines=2))
        draw_run(axes, run.log)
        make_legible(figure)
        save(figure, path, dpi=150)
    return path


def draw_run(axes: Axes, log: Log) -> None:
    if len(log.episodes):
        smoothed = log.training_curve(log.last_step)
        axes.plot(*log.episodes.means(), ".", color=COLOURS[0], alpha=0.25, ms=3, mew=0)
        axes.plot(*smoothed, color=COLOURS[0], label="Training episodes, smoothed")
    if log.evaluations:
        curve = log.evaluation_curve()
        axes.plot(*curve, "o--", color=COLOURS[1], ms=4, lw=1, label="Evaluation mean")
    if axes.lines:
        axes.figure.legend(loc="outside lower center", ncols=2)
    else:
        axes.text(0.5, 0.5, "No episode has finished", ha="center", transform=axes.transAxes)
    axes.set_xlim(0, 1.02 * max(log.last_step, 1))
    axes.set_ylabel("Return")
    label_steps(axes)
