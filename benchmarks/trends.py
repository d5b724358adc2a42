"""Runs one seed, and records how its training return and its memory moved.

    python benchmarks/trends.py example=file_cache

Each run is a line of benchmarks/data/trends.jsonl. With no settings, only the table is made.
"""

import argparse
import json
from statistics import fmean

from ledger import LEAN, Ledger, Run, describe_run, folder_for, summary_of, train

SEED = 1
PARTS = 5


def by_part(rows: list[dict[str, float]], key: str, steps: int) -> list[list[float]]:
    """The key's values, in each of the run's equal parts."""
    parts: list[list[float]] = [[] for _ in range(PARTS)]
    for row in rows:
        if key in row:
            parts[(int(row["step"]) - 1) * PARTS // steps].append(row[key])
    return parts


def measure(words: list[str]) -> Run:
    run_dir = folder_for(words) / f"seed{SEED}"
    train(*words, f"seed={SEED}", f"run_dir={run_dir}", *LEAN)
    run = describe_run(words, SEED, run_dir)
    rows = [json.loads(line) for line in (run_dir / "metrics.jsonl").read_text().splitlines()]
    returns = by_part(rows, "episode/return", run["steps"])
    resident = by_part(rows, "memory/rss_bytes", run["steps"])
    return run | {
        "returns": [round(fmean(part), 1) if part else None for part in returns],
        "resident_mb": [round(max(part) / 1e6) for part in resident],
        "planned_mb": round(summary_of(run_dir)["planned_peak_bytes"] / 1e6),
    }


def cells(runs: list[Run]) -> list[str]:
    (run,) = runs
    returns = ", ".join("none" if mean is None else f"{mean:g}" for mean in run["returns"])
    resident = ", ".join(map(str, run["resident_mb"]))
    return [f"{run['steps']:,}", returns, resident, str(run["planned_mb"])]


LEDGER = Ledger("trends", "| Settings | Steps | Return | Resident MB | Planned MB |", cells)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="key=value")
    words = parser.parse_args().words
    LEDGER.record([measure(words)] if words else [])
