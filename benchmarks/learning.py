"""Trains as a user would, scores the final policy on fresh episodes, and records both.

    python benchmarks/learning.py --seeds 1 2 3 --episodes 10 agent=ppo env=pong

Each run is a line of benchmarks/data/learning.jsonl, from which the table in docs/results.md is
made. With no settings, only the table is made. Run it again after a kill, and it goes on.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean, median
from time import perf_counter
from typing import Any

from filelock import FileLock
from machine import describe_machine, offline_environment

import rlref
from rlref.app.api import settings_for
from rlref.app.request import parse_request
from rlref.settings.identity import fingerprint, result_settings
from rlref.settings.rules import to_config
from rlref.settings.schema import Settings

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT / "benchmarks" / "data" / "learning.jsonl"
PAGE = ROOT / "docs" / "results.md"
RUNS = ROOT / "runs" / "results"
TABLE = re.compile(r"^\| Settings \|.*?\n(?!\|)", re.S | re.M)
Run = dict[str, Any]


def recipe_fingerprint(words: list[str]) -> str:
    """Changes with any number that a recipe gives these words, which dates their results."""
    settings = settings_for(parse_request(words))
    sections = {name: type(getattr(settings, name))() for name in ("agent", "storage", "env")}
    defaults = Settings(**sections)
    now, usual = (result_settings(to_config(each)) for each in (settings, defaults))
    # Defaults are left out, so that a new key in the schema dates nothing.
    return fingerprint({key: now[key] for key in now if now[key] != usual.get(key)})


def measure(words: list[str], seeds: list[int], episodes: int, timed: bool) -> list[Run]:
    recipe = recipe_fingerprint(words)
    folder = RUNS / "-".join([*(re.sub(r"\W", "_", w.partition("=")[2]) for w in words), recipe])
    seconds = train_timed(words, seeds, folder) if timed else {}
    if not timed:
        # Evaluations on the way do not change the weights, and one thread leaves room for another.
        sweep = [f"seed={','.join(map(str, seeds))}", f"run_dir={folder}/seed${{seed}}"]
        train("-m", *words, *sweep, "threads=1", "eval.every_steps=0", "eval.episodes=1")
    runs = []
    for seed in seeds:
        run_dir = folder / f"seed{seed}"
        scores = rlref.evaluate([f"checkpoint={run_dir}", f"episodes={episodes}", f"seed={seed}"])
        summary = json.loads((run_dir / "summary.json").read_text())
        hardware = f"{describe_machine()}; {summary['device']}, threads {summary['threads']}"
        runs.append(
            {
                "settings": " ".join(words),
                "recipe": recipe,
                "seed": seed,
                "steps": summary["steps"],
                "score": round(scores["mean"], 1),
                "episodes": episodes,
                "seconds": seconds.get(seed),
                "hardware": hardware,
            }
        )
    return runs


def train_timed(words: list[str], seeds: list[int], folder: Path) -> dict[int, int]:
    """A process per seed. The first finds the compile cache empty, and fills it for the others."""
    if taken := [str(path) for seed in seeds if (path := folder / f"seed{seed}").exists()]:
        raise SystemExit(f"A timed run starts afresh. Remove {', '.join(taken)}.")
    seconds = {}
    with tempfile.TemporaryDirectory() as cache:
        for seed in seeds:
            start, place = perf_counter(), f"run_dir={folder}/seed{seed}"
            train(*words, f"seed={seed}", place, TORCHINDUCTOR_CACHE_DIR=cache, TMPDIR=cache)
            seconds[seed] = round(perf_counter() - start)
    return seconds


def train(*words: str, **variables: str) -> None:
    command = [sys.executable, ROOT / "train.py", *words]
    subprocess.run(command, check=True, env=offline_environment() | variables)


def recorded() -> list[Run]:
    return [json.loads(line) for line in DATA.read_text().splitlines()]


def record(new: list[Run]) -> None:
    """New runs replace those of the same seed, and all that had another recipe."""

    def outdated(old: Run) -> bool:
        same = (run for run in new if run["settings"] == old["settings"])
        return any(run["seed"] == old["seed"] or run["recipe"] != old["recipe"] for run in same)

    runs = [run for run in recorded() if not outdated(run)] + new
    runs.sort(key=lambda run: (run["settings"].split()[1::-1], run["settings"], run["seed"]))
    DATA.write_text("".join(json.dumps(run) + "\n" for run in runs))


def table() -> str:
    groups: dict[str, list[Run]] = {}
    for run in recorded():
        groups.setdefault(run["settings"], []).append(run)
    lines = [
        "| Settings | Seeds | Episodes | Score | Each seed | Steps | Seconds |",
        "|---|---|--:|--:|---|--:|--:|",
    ]
    for settings, runs in groups.items():

        def each(key: str, runs: list[Run] = runs) -> str:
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
    runs = measure(args.words, args.seeds, args.episodes, args.timed) if args.words else []
    RUNS.mkdir(parents=True, exist_ok=True)
    with FileLock(RUNS / ".lock"):  # several may be at work, one to a core
        record(runs)
        PAGE.write_text(TABLE.sub(lambda _: table(), PAGE.read_text()))


if __name__ == "__main__":
    main()
