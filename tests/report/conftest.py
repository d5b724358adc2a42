import json

import numpy as np
import pytest
import yaml

from rlref.report.discovery import load_runs
from rlref.report.grouping import group_runs
from rlref.report.thresholds import set_thresholds
from rlref.settings.parsing import unflatten


def write_run(
    folder, agent="dqn", seed=1, score=100.0, steps=1000, status="finished", settings=None
):
    """A run whose return rises in a line from 0 to `score` at `steps`, at 10 steps a second."""
    folder.mkdir(parents=True)
    config = {
        "seed": seed,
        "total_steps": 1000,
        "stop_at_return": None,
        "run_dir": str(folder),
        "agent.name": agent,
        "agent.kind": "dqn",
        "agent.lr": 0.001,
        "env.name": "cartpole",
        "env.id": "CartPole-v1",
        "env.kwargs": {},
        **(settings or {}),
    }
    rows = []
    for step in np.arange(20, steps + 1, 20).tolist():
        value = score * step / steps
        rows.append({"step": step, "episode/return": value, "episode/length": 20, "episode/env": 0})
        if step % 100 == 0:
            rows.append({"step": step, "train/updates": step, "time/wall_seconds": step / 10})
            rows.append({"step": step, "eval/return": value, "time/wall_seconds": step / 10})
    (folder / "run.json").write_text(json.dumps({"format": 1, "id": folder.name}))
    (folder / "config.yaml").write_text(yaml.safe_dump(unflatten(config)))
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    if status is not None:
        summary = {"status": status, "steps": steps, "wall_seconds": steps / 10}
        summary["eval_return"] = score if status == "finished" else None
        if status == "failed":
            summary["error"] = "The loss is NaN."
        (folder / "summary.json").write_text(json.dumps(summary))
    return folder


@pytest.fixture
def make_run(tmp_path):
    return lambda name, **options: write_run(tmp_path / name, **options)


@pytest.fixture
def analysed(tmp_path):
    """The tasks of the runs made so far, given these --threshold arguments."""

    def analyse(*arguments):
        tasks = group_runs(load_runs(tmp_path)[0])
        set_thresholds(tasks, list(arguments))
        return tasks

    return analyse
