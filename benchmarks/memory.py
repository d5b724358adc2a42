"""The figures of docs/memory.md. Linux only.

python benchmarks/memory.py [PART ...]
"""

import argparse
import multiprocessing
import os
import sys
from collections.abc import Callable
from typing import Any

from memory_runs import COMPILED_PLAN_RUNS, GROWTH_RUNS, PLAN_RUNS, growth, peak_against_plan

GAMES = ("pong", "breakout", "seaquest", "qbert", "ms_pacman")


def replay(name: str, *arguments: Any) -> None:
    import memory_replay  # loads torch, which the training runs must do for themselves

    getattr(memory_replay, name)(*arguments)


PARTS: dict[str, list[tuple[Any, ...]]] = {
    "growth": [(growth, name, words) for name, words in GROWTH_RUNS.items()],
    "games": [(replay, "bytes_per_step", game, 20_000) for game in GAMES],
    "million": [(replay, "million_on_pong", 1_000_000)],
    "cost": [(replay, "cost_on_vectors", prioritized) for prioritized in (False, True)],
    "compression": [(replay, "compression_share", g, True, 6000) for g in ("pong", "ms_pacman")],
    "plan": [(peak_against_plan, name, words) for name, words in PLAN_RUNS.items()],
    "plan-compiled": [(peak_against_plan, *run) for run in COMPILED_PLAN_RUNS.items()],
}


def in_a_fresh_process(function: Callable[..., None], *arguments: Any) -> bool:
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    process.join()
    return process.exitcode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    parts = parser.parse_args().parts or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    os.environ.update(OMP_NUM_THREADS="1", WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
    for name in ("STATS", "META", "MACHINE_INFO", "VIEWER"):
        os.environ[f"WANDB_X_DISABLE_{name}"] = "true"
    succeeded = True
    for part in parts:
        print(f"# {part}", flush=True)
        for call in PARTS[part]:
            succeeded &= in_a_fresh_process(*call)
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
