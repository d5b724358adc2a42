"""What a sweep says about each job, and at its end."""

import logging
import os
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

from tabulate import tabulate

from rlref.runs.invocation import command_line, path_argument
from rlref.sweeps.job import SweepJob

log = logging.getLogger(__name__)


def announce(job: SweepJob, total: int) -> None:
    outcome = job.outcome
    title = f"Job {job.number} of {total}" + (f" ({job.name})" if job.name else "")
    if outcome.status == "failed":
        with suppress(OSError):
            print(f"Error: {title} failed: {outcome.error}", file=sys.stderr, flush=True)
    elif job.same_as is not None:
        log.warning(
            f"{title} is the same run as job {job.same_as.number}, so it is trained once. "
            "Labels, logging, saving and hardware do not make a new run."
        )
    elif outcome.status == "running":
        log.info(f"\n{title} starts.")
    elif outcome.status == "finished":
        score = "" if outcome.score is None else f" with {outcome.shown_score}"
        log.info(f"{title} finished{score}.")
    elif outcome.status in ("pre-empted", "interrupted"):
        saved = "" if outcome.steps is None else f", and saved at step {outcome.steps:,}"
        cause = "interrupted" if outcome.is_final else "pre-empted or out of time"
        log.info(f"{title} was {cause}{saved}.")


def conclude(jobs: list[SweepJob], arguments: list[str], stopped: bool) -> None:
    """`arguments` would repeat the sweep."""
    parents = {job.folder.parent for job in jobs if job.folder and job.folder.exists()}
    top: Path | str | None = next(iter(parents), None)
    if len(parents) > 1:
        top = os.path.commonpath([parent.resolve() for parent in parents])
    rows = [
        ("Job", "Settings", "Status", "Steps", "Score", f"Folder in {top}" if top else "Folder")
    ]
    for job in jobs:
        outcome, folder = job.outcome, (job.same_as or job).folder
        status = "unfinished" if outcome.status in ("running", "pre-empted") else outcome.status
        steps = "-" if outcome.steps is None else f"{outcome.steps:,}"
        shown = os.path.relpath(folder, top) if folder and folder.exists() else "-"
        rows.append((str(job.number), job.name or "-", status, steps, outcome.shown_score, shown))
    sides = ("right", "left", "left", "right", "right", "left")
    lines = ["", tabulate(rows, tablefmt="plain", colalign=sides, disable_numparse=True), ""]
    errors = {job.number: job.outcome.error for job in jobs}
    lines += [f"Job {n}: {error.strip().splitlines()[0]}" for n, error in errors.items() if error]
    counts = Counter(row[2] for row in rows[1:])
    lines.append(", ".join(f"{count} {status}" for status, count in counts.items()) + ".")
    if stopped or counts["failed"] or counts["interrupted"]:
        lines.append(f"To do what is left: {command_line('train', *arguments)}")
    if counts["finished"] or counts["already finished"]:
        lines.append(f"To compare: {command_line('report', path_argument(str(top)))}")
    log.info("\n".join(lines))
