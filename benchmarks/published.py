"""Runs `recipe=paper` to its end, and shows its training return beside its source's.

    python benchmarks/published.py Hopper-v4 --seeds 1 2 3

Each run is a line of benchmarks/data/published.jsonl, from which a table and a figure in
docs/results.md are made. With no task, only those are made. After a kill, it goes on.
"""

import argparse
import os
from math import inf
from pathlib import Path
from statistics import fmean, pstdev
from typing import NamedTuple

import numpy as np
from ledger import LEAN, PAGE, Ledger, Run, describe_run, folder_for
from machine import offline_environment
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

import rlref
from rlref.runs.rows import read_rows

LAST_EPISODES, POINTS = 100, 50
NO_BOOTSTRAP = "env.wrappers=[benchmarks.time_limits:AsTermination]"


class Task(NamedTuple):
    settings: str
    published: tuple[float, float] | None = None  # the mean over seeds, and their deviation
    enough: float = inf  # the score that ends a run which two cores cannot finish


# The scores are from CleanRL's docs/rl-algorithms/ppo.md and the tables that it includes.
TASKS = {
    "HalfCheetah-v4": Task("agent=ppo env=HalfCheetah-v4 recipe=paper", (1442.64, 46.03)),
    "HalfCheetah-v4, no bootstrap": Task(
        f"agent=ppo env=HalfCheetah-v4 recipe=paper {NO_BOOTSTRAP}", (1442.64, 46.03)
    ),
    "Walker2d-v4": Task("agent=ppo env=Walker2d-v4 recipe=paper", (2287.95, 571.78)),
    "Walker2d-v4, no bootstrap": Task(
        f"agent=ppo env=Walker2d-v4 recipe=paper {NO_BOOTSTRAP}", (2287.95, 571.78)
    ),
    "Hopper-v4": Task("agent=ppo env=Hopper-v4 recipe=paper", (2382.86, 271.74)),
    "MinAtar/Asterix": Task("agent=pqn env=minatar env.game=asterix recipe=paper"),
    "MinAtar/Breakout": Task("agent=pqn env=minatar env.game=breakout recipe=paper"),
    "Pong": Task("agent=ppo env=pong recipe=paper precision=bf16", (20.36, 0.20), enough=18),
}
PUBLISHED = {task.settings: task.published for task in TASKS.values()}


def episodes_of(run_dir: Path) -> np.ndarray:
    """[2, episodes]: the step at which each ended, and its return."""
    rows = [row for row in read_rows(run_dir / "metrics.jsonl") if "episode/return" in row]
    return np.array([[row[name] for row in rows] for name in ("step", "episode/return")])


def describe(words: list[str], seed: int, run_dir: Path) -> Run:
    run = describe_run(words, seed, run_dir)
    steps, returns = episodes_of(run_dir)
    counts = np.searchsorted(steps, np.linspace(0, run["steps"], POINTS + 1)[1:], side="right")
    curve = [round(float(returns[:count][-LAST_EPISODES:].mean()), 1) for count in counts]
    return run | {"curve": curve}


def measure(task: Task, seed: int) -> Run:
    words = task.settings.split()
    run_dir = folder_for(words) / f"seed{seed}"

    def stop_at_enough(progress: rlref.Progress) -> None:
        if progress.metrics.get("episode/return", -inf) > task.enough:
            _, returns = episodes_of(run_dir)
            if returns[-LAST_EPISODES:].mean() > task.enough:
                progress.stop()

    rlref.train([*words, f"seed={seed}", f"run_dir={run_dir}", *LEAN], callback=stop_at_enough)
    return describe(words, seed, run_dir)


def cells(runs: list[Run]) -> list[str]:
    scores, published = [run["curve"][-1] for run in runs], PUBLISHED[runs[0]["settings"]]
    number = "{:,.0f}" if fmean(scores) > 100 else "{:.1f}"
    ours = [fmean(scores), pstdev(scores)] if len(scores) > 1 else scores
    ours, theirs = (" ± ".join(map(number.format, x)) for x in (ours, published or ()))
    return [f"{runs[0]['steps']:,}", ", ".join(f"{x:g}" for x in scores), ours, theirs]


LEDGER = Ledger("published", "| Settings | Steps | Each seed | rlref | Source |", cells)


def draw(runs: list[Run]) -> Figure:
    figure = Figure(figsize=(12, 5.4), layout="constrained")
    for axes, (name, task) in zip(figure.subplots(2, 4).flat, TASKS.items(), strict=True):
        for run in (run for run in runs if run["settings"] == task.settings):
            steps = np.linspace(0, run["steps"], POINTS + 1)[1:]
            axes.plot(steps, run["curve"], color="C0", lw=1, label="rlref, one seed")
            if task.published:
                label = "CleanRL, mean and deviation"
                axes.errorbar(steps[-1], *task.published, fmt="o", color="C1", label=label)
        stops_early = task.enough < inf
        axes.set(title=name + "; CleanRL's is at 10M" * stops_early, xlabel="Steps")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.axes[0].set_ylabel("Training return")
    handles, labels = figure.axes[0].get_legend_handles_labels()
    once = dict(zip(labels, handles, strict=True))
    figure.legend(once.values(), once.keys(), loc="outside lower center", ncols=2, frameon=False)
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", nargs="?", choices=TASKS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    args = parser.parse_args()
    os.environ.update(offline_environment())
    seeds = args.seeds if args.task else []
    LEDGER.record([measure(TASKS[args.task], seed) for seed in seeds])
    draw(LEDGER.recorded()).savefig(PAGE.with_name("published.png"), dpi=110)
