"""SIGKILLs training processes at random moments, and checks that each run ends as if unharmed.

    python benchmarks/kill_stress.py --kills 100

Each trainer is a real process, forked from this one, which has only imported the libraries. Every
other kill is aimed at a save; the rest come at any time, start-up and restoring included. A kill
counts as one during a save only if it leaves a half-written file. Needs Linux or macOS.
"""

import argparse
import json
import os
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from importlib import import_module
from pathlib import Path

from rlref.app import cli

COMMON = (
    "wandb.mode=disabled device=cpu threads=1 compile=false eval.every_steps=1000 eval.episodes=1 "
    "eval.max_episode_steps=30 agent.hidden=[16] agent.batch_size=16 agent.optimizer=adam "
    "env.num_envs=2"
)
REPLAY = "agent=rainbow storage.capacity=500 storage.warmup_steps=100 storage.steps_per_update=16"
ROLLOUT = "agent=ppo storage.rollout_steps=50 agent.epochs=1"
BREAKOUT = "env=breakout env.sticky_action_prob=0.25 env.image_size=42 agent.torso=[[4,8,8]]"
CASES = {
    "rainbow-cartpole": f"{REPLAY} env=cartpole total_steps=5000",
    "ppo-cartpole": f"{ROLLOUT} env=cartpole total_steps=5000",
    "rainbow-lunarlander": f"{REPLAY} env=lunarlander total_steps=5000",
    "ppo-lunarlander": f"{ROLLOUT} env=lunarlander total_steps=5000",
    "rainbow-breakout": f"{REPLAY} {BREAKOUT} total_steps=1200",
    "ppo-breakout": f"{ROLLOUT} {BREAKOUT} total_steps=1200",
}
SAVE_EVERY_STEPS = 74


class Trainer:
    def __init__(self, folder: Path, words: str) -> None:
        self._output = folder.with_suffix(".log")
        self._status: int | None = None
        sys.stdout.flush()
        self._pid = os.fork()
        if self._pid == 0:
            status = 1
            try:
                output = os.open(self._output, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
                os.dup2(output, 1)
                os.dup2(output, 2)
                status = cli.main(["train", *f"{COMMON} {words}".split(), f"run_dir={folder}"])
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(status)

    def ended(self, wait: bool = False) -> bool:
        if self._status is None:
            pid, status = os.waitpid(self._pid, 0 if wait else os.WNOHANG)
            self._status = os.waitstatus_to_exitcode(status) if pid else None
        if self._status not in (None, 0, -signal.SIGKILL):
            sys.exit(f"A trainer failed with status {self._status}. See {self._output}.")
        return self._status is not None

    def kill(self) -> bool:
        """Returns whether the signal found the process still at work."""
        if not self.ended():
            os.kill(self._pid, signal.SIGKILL)
            self.ended(wait=True)
        return self._status == -signal.SIGKILL


def half_written(folder: Path) -> set[tuple[Path, int]]:
    """With their times, since an earlier kill may have left one of the same name."""
    found = set()
    for path in (*folder.glob("checkpoints/*.partial"), *folder.glob("*.safetensors.partial")):
        try:
            found.add((path, path.stat().st_mtime_ns))
        except FileNotFoundError:
            continue
    return found


def wait_for_save(trainer: Trainer, folder: Path, saves: int, stale: set[tuple[Path, int]]) -> None:
    seen: set[Path] = set()
    while len(seen) < saves and not trainer.ended():
        time.sleep(0.002)
        seen |= {path for path, _ in half_written(folder) - stale if ".npz" in path.name}


def outcome(folder: Path) -> tuple[bytes, bytes, list[dict[str, float]]]:
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    log = [{k: v for k, v in row.items() if not k.startswith(("time/", "memory/"))} for row in rows]
    last, best = ((folder / f"{name}.safetensors").read_bytes() for name in ("policy", "best"))
    return last, best, log


def stress(name: str, kills: int, scratch: Path, rng: random.Random) -> Counter[str]:
    start, counts = time.monotonic(), Counter[str]()
    Trainer(scratch / name, CASES[name]).ended(wait=True)
    seconds, expected = time.monotonic() - start, outcome(scratch / name)
    words = f"{CASES[name]} checkpoint.every_steps={SAVE_EVERY_STEPS}"
    while counts["kills"] < kills:
        folder = scratch / f"{name}-killed-{counts['runs']}"
        while counts["kills"] < kills:
            stale = half_written(folder)
            trainer = Trainer(folder, words)
            if counts["kills"] % 2:
                wait_for_save(trainer, folder, rng.randint(1, 3), stale)
                time.sleep(rng.uniform(0, 0.002))
            else:
                time.sleep(rng.uniform(0, 0.4 * seconds))
            if not trainer.kill():
                break
            counts["kills"] += 1
            counts["during a save"] += bool(half_written(folder) - stale)
        Trainer(folder, CASES[name]).ended(wait=True)
        if outcome(folder) != expected:
            sys.exit(f"{folder} differs from the unbroken run in {scratch / name}.")
        counts["runs"] += 1
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    for module in (
        "rlref.app.api",
        "rlref.runs.ending",
        "rlref.report.single",
        "gymnasium.envs.box2d",
    ):
        import_module(module)
    rng, totals = random.Random(arguments.seed), Counter[str]()
    scratch = Path(tempfile.mkdtemp(prefix="kill-stress-"))
    line = "{:<20} {kills:>4} kills, {during a save:>3} during a save, {runs} runs: identical"
    for index, name in enumerate(CASES):
        counts = stress(name, len(range(index, arguments.kills, len(CASES))), scratch, rng)
        totals.update(counts)
        if counts:
            print(line.format(name, **counts))
    print(line.format("all", **totals))
    shutil.rmtree(scratch)  # kept after a failure, to be looked at


if __name__ == "__main__":
    main()
