"""Trains as a user would, scores the final policy on fresh episodes, and records both.

    python benchmarks/learning.py --seeds 1 2 3 --episodes 10 agent=ppo env=pong

Each run is a line of benchmarks/data/learning.jsonl, from which the table in docs/results.md is
made. With no settings, only the table is made.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean, median
from time import perf_counter
from typing import Any

from speed import OFFLINE

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT / "benchmarks" / "data" / "learning.jsonl"
PAGE = ROOT / "docs" / "results.md"
TABLE = re.compile(r"^\| Settings \|.*?\n(?!\|)", re.S | re.M)


def measure(words: list[str], seed: int, episodes: int, timed: bool) -> dict[str, Any]:
    run_dir = Path(tempfile.mkdtemp(prefix="rlref-learning-"))
    start = perf_counter()
    command("train.py", *words, f"seed={seed}", f"run_dir={run_dir}")
    seconds = perf_counter() - start
    scores = run_dir / "scores.json"
    command("evaluate.py", f"checkpoint={run_dir}", f"episodes={episodes}", f"output={scores}")
    summary = json.loads((run_dir / "summary.json").read_text())
    return {
        "settings": " ".join(words),
        "seed": seed,
        "steps": summary["steps"],
        "score": round(json.loads(scores.read_text())["mean"], 1),
        "episodes": episodes,
        "seconds": round(seconds) if timed else None,
        "hardware": f"{summary['device']}, threads {summary['threads']}",
    }


def command(script: str, *words: str) -> None:
    subprocess.run([sys.executable, ROOT / script, *words], check=True, env=os.environ | OFFLINE)


def table() -> str:
    groups: dict[str, dict[int, dict[str, Any]]] = {}
    for run in map(json.loads, DATA.read_text().splitlines()):
        groups.setdefault(run["settings"], {})[run["seed"]] = run
    lines = [
        "| Settings | Seeds | Episodes | Score | Each seed | Steps | Seconds |",
        "|---|---|--:|--:|---|--:|--:|",
    ]
    for settings, by_seed in sorted(groups.items(), key=lambda item: item[0].split()[1::-1]):
        runs = [by_seed[seed] for seed in sorted(by_seed)]

        def each(key: str, runs: list[dict[str, Any]] = runs) -> str:
            return ", ".join(f"{run[key]:g}" for run in runs)

        seconds = ""
        if all(run["seconds"] for run in runs):
            seconds = f"{median(run['seconds'] for run in runs):g}"
            seconds += f" ({each('seconds')})" * (len(runs) > 1)
        lines.append(
            f"| `{settings}` | {each('seed')} | {runs[0]['episodes']} "
            f"| {fmean(run['score'] for run in runs):.1f} | {each('score')} "
            f"| {median(run['steps'] for run in runs):,.0f} | {seconds} |"
        )
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="key=value")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3, 4, 5])
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--timed", action="store_true", help="the machine is idle: keep the time")
    args = parser.parse_args()
    for seed in args.seeds if args.words else ():
        line = json.dumps(measure(args.words, seed, args.episodes, args.timed))
        with DATA.open("a") as file:
            print(line, file=file)
    PAGE.write_text(TABLE.sub(lambda _: table(), PAGE.read_text()))


if __name__ == "__main__":
    main()
