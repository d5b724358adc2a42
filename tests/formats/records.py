"""What is recorded of a run, as JSON values. The release that made it and today's both run this."""

import json
from pathlib import Path

import numpy as np

import rlref


def plain(value):
    if isinstance(value, dict):
        return {name: plain(part) for name, part in value.items()}
    return np.asarray(value).tolist()


def answers(path, questions):
    """A policy's values and actions. The questions are in order, for a recurrent policy's sake."""
    policy = rlref.load_policy(path, trust_code=True)
    values, actions = [], []
    for question in questions:
        values.append(policy.value(**question))
        actions.append(plain(policy.act(**question)))
    return {"values": values, "actions": actions}


def ending(folder, questions):
    """Where a finished run has got to."""
    summary = json.loads(Path(folder, "summary.json").read_text())
    rows = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    record = {name: summary[name] for name in ("steps", "updates", "eval_return")}
    record["returns"] = [row["episode/return"] for row in rows if "episode/return" in row]
    if Path(folder).name == "own-state":
        from tests.formats.agents import WithOwnState  # format 1 cannot import this module

        record["forecast"] = WithOwnState.latest.forecast.weight.tolist()
    return record | answers(folder, questions)
