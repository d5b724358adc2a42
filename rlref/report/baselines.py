"""The random and human scores that put different games on one scale.

atari57.csv has those of DeepMind's dqn_zoo (`atari_data.py`): up to 30 no-op starts, no sticky
actions, and at most 108,000 frames.
"""

import csv
import logging
import math
from pathlib import Path

from charset_normalizer import from_path

from rlref.errors import RlrefError, did_you_mean, refuse_if
from rlref.report.runs import show
from rlref.report.tasks import Baseline, Task

log = logging.getLogger(__name__)

ATARI_57 = Path(__file__).with_name("atari57.csv")
MAX_FILE_BYTES = 1_000_000
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # a table has too little prose for a wider guess
_COLUMNS = ("env", "random", "human")


def read_baselines(path: Path) -> dict[str, Baseline]:
    """By the env's name in lower case."""
    try:
        refuse_if(path.stat().st_size > MAX_FILE_BYTES, f"{path} is over the limit of 1 MB.")
        text = from_path(path, threshold=math.inf, cp_isolation=_ENCODINGS).best()
        lines = csv.reader(str(text or "").splitlines(keepends=True))
        rows = [[show(cell).strip() for cell in line] for line in lines]
    except OSError as error:
        raise RlrefError(f"Cannot read {path}: {error.strerror}.") from None
    except csv.Error:
        raise RlrefError(f"{path} is not CSV. Save it as that.") from None
    header, *rows = [row for row in rows if any(row)] or [[]]
    header = [name.lower() for name in header]
    refuse_if(
        any(header.count(name) != 1 for name in _COLUMNS),
        f"{path} must begin with the line env,random,human, as text with commas; it begins "
        f"with {','.join(header)[:80] or 'no text'}.",
    )
    found: dict[str, Baseline] = {}
    for row in rows:
        where = f"{path}, in the line {','.join(row)[:80]}"
        try:
            cells = dict(zip(header, row, strict=True))
            entry = Baseline(cells["env"], float(cells["random"]), float(cells["human"]))
        except ValueError:
            raise RlrefError(
                f"{where}: give a cell for each column, and numbers such as -1200.5."
            ) from None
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
