"""Finds the run folders below a folder."""

import os
from pathlib import Path

from rlref.errors import RlrefError, refuse_if
from rlref.report.runs import LeftOut, Run, read_run, show

_MARKS_OF_A_RUN = {"run.json", "metrics.jsonl"}
_PARTS_OF_A_RUN = {"checkpoints", "wandb"}


def load_runs(root: Path) -> tuple[list[Run], list[str]]:
    """The runs below `root`, and a flag for each folder that cannot be read."""

    def name_of(folder: str) -> str:
        below = Path(folder).relative_to(root)
        return show(below.as_posix() if below.parts else root.resolve().name)

    def note(error: OSError) -> None:
        flags.append(f"{name_of(error.filename)}: {error.strerror}; not searched.")

    if not os.path.isdir(root):
        raise RlrefError(f"{root} is not a folder. Give one that holds runs, such as runs/.")
    runs, visited = [], set()
    flags: list[str] = []
    for folder, children, files in os.walk(root, onerror=note, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:  # a link, perhaps in a circle
            children.clear()
            continue
        visited.add(real)
        is_run = bool(_MARKS_OF_A_RUN & set(files)) or {"config.yaml", "summary.json"} <= set(files)
        skipped = _PARTS_OF_A_RUN if is_run else set()
        children[:] = sorted(name for name in children if name[0] != "." and name not in skipped)
        if is_run:
            try:
                runs.append(read_run(Path(folder), name_of(folder)))
            except LeftOut as error:
                flags.append(f"{name_of(folder)}: {error}; left out.")
    if not runs and flags:
        more = f" ({len(flags) - 1} more cannot be read.)" if len(flags) > 1 else ""
        raise RlrefError(f"No run below {root} can be read. {flags[0]}{more}")
    refuse_if(
        not runs,
        f"There are no runs below {root}: no folder holds a run.json or a metrics.jsonl. "
        "Give the folder that a run or a sweep wrote to, such as runs/.",
    )
    return runs, flags
