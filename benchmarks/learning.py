"""Trains as a user would, scores the final policy on fresh episodes, and records both.

    python benchmarks/learning.py --seeds 1 2 3 --episodes 10 agent=ppo env=pong

Each run is a line of benchmarks/data/learning.jsonl, from which the table in docs/results.md is
made. With no settings, only the table is made. Run it again after a kill, and it goes on.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import fmean, median
from time import perf_counter

from ledger import LEAN, Ledger, Run, describe_run, folder_for, train

import rlref


def decimals(score: float) -> int:
    """Where a success is worth 1, tenths would hide most failures."""
    return 2 if abs(score) < 2 else 1


def measure(words: list[str], seeds: list[int], episodes: int, timed: bool) -> list[Run]:
    folder = folder_for(words)
    seconds = train_timed(words, seeds, folder) if timed else {}
    if not timed:
        sweep = [f"seed={','.join(map(str, seeds))}", f"run_dir={folder}/seed${{seed}}"]
        train("-m", *words, *sweep, *LEAN)
    runs = []
    for seed in seeds:
        run_dir = folder / f"seed{seed}"
        scores = rlref.evaluate([f"checkpoint={run_dir}", f"episodes={episodes}", f"seed={seed}"])
        measured = {"score": round(scores["mean"], decimals(scores["mean"])), "episodes": episodes}
        runs.append(describe_run(words, seed, run_dir) | measured | {"seconds": seconds.get(seed)})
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


def cells(runs: list[Run]) -> list[str]:
    def each(key: str) -> str:
        return ", ".join(f"{run[key]:g}" for run in runs)

    seconds = ""
    if all(run["seconds"] for run in runs):
        seconds = f"{median(run['seconds'] for run in runs):g}"
        seconds += f" ({each('seconds')})" * (len(runs) > 1)
    finer = any(run["score"] != round(run["score"], 1) for run in runs)
    score = f"{fmean(run['score'] for run in runs):.{1 + finer}f}"
    steps = f"{median(run['steps'] for run in runs):,.0f}"
    return [each("seed"), str(runs[0]["episodes"]), score, each("score"), steps, seconds]


LEDGER = Ledger(
    "learning", "| Settings | Seeds | Episodes | Score | Each seed | Steps | Seconds |", cells
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="key=value")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3, 4, 5])
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--timed", action="store_true", help="the machine is idle: keep the time")
    args = parser.parse_args()
    LEDGER.record(measure(args.words, args.seeds, args.episodes, args.timed) if args.words else [])


if __name__ == "__main__":
    main()
