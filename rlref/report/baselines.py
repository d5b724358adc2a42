"""The random and human scores that put different games on one scale.

atari57.csv has those of DeepMind's dqn_zoo (`atari_data.py`): up to 30 no-op starts, no sticky
actions, and at most 108,000 frames.
"""

import logging
import math
from collections import defaultdict
from pathlib import Path

from rlref.errors import did_you_mean, refuse_if
from rlref.report.runs import show
from rlref.report.spreadsheet import read_numbers, read_table
from rlref.report.tasks import Baseline, Task

log = logging.getLogger(__name__)

ATARI_57 = Path(__file__).with_name("atari57.csv")


def read_baselines(path: Path) -> dict[str, Baseline]:
    """By the env's name in lower case."""
    rows, delimiter = read_table(path, ("env", "random", "human"))
    numbers = read_numbers(path, [cell for row in rows for cell in row[1:]], delimiter)
    found: dict[str, Baseline] = {}
    for name, random, human in rows:
        where = f"{path}, in the line {f'{name},{random},{human}'[:80]}"
        entry = Baseline(name, numbers[random], numbers[human])
        refuse_if(
            not 0 < entry.human - entry.random < math.inf,
            f"{where}: both scores must be finite, with the human one above the random one.",
        )
        refuse_if(not entry.game, f"{where}: the env has no name.")
        refuse_if(entry.game.lower() in found, f"{where}: that env has a line already.")
        found[entry.game.lower()] = entry
    return found


def set_baselines(tasks: list[Task], own_file: Path | None) -> None:
    """The user's file wins over Atari's."""
    atari, own = read_baselines(ATARI_57), read_baselines(own_file) if own_file else {}
    for task in tasks:
        named = [own[name.lower()] for name in task.names if name.lower() in own]
        task.baseline = named[0] if named else atari.get(show(task.runs[0].config.get("env.game")))
    used, known = {task.baseline for task in tasks}, [name for t in tasks for name in t.names]
    refuse_if(
        own_file and used.isdisjoint(own.values()),
        f"{own_file} names none of the envs of these runs."
        + (did_you_mean(next(iter(own), ""), known) or f" One is {known[0]}."),
    )
    if unused := [entry.game for entry in own.values() if entry not in used]:
        log.warning(f"No run is on these envs of {own_file}: {', '.join(unused)}.")
    _tell_games_apart(tasks)


def _tell_games_apart(tasks: list[Task]) -> None:
    """Game-v0 and Game-v1 may share a line of the file, and are still two games."""
    envs = defaultdict(set)
    for task in tasks:
        envs[task.baseline].add(task.runs[0].env_names[0])
    for task in tasks:
        if task.baseline is not None and len(envs[task.baseline]) > 1:
            task.baseline = task.baseline._replace(game=task.runs[0].env_names[0])
