"""This checkout's CPU time beside another's, on speed.py's workloads: speed_against.py FOLDER.

The two run at the same time on one core, so that both meet the same machine. It needs Linux.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from machine import describe_machine, offline_environment
from speed_workloads import WORKLOADS, rlref_words

ROOT = Path(__file__).resolve().parents[1]
FIRST_STEP = ["agent=ppo", "env=cartpole", "env.wrappers=[first_step:Exit]"]
EXIT_AT_FIRST_STEP = """
import os, sys
import gymnasium

class Exit(gymnasium.Wrapper):
    def step(self, action):
        frame = sys._getframe()
        while frame := frame.f_back:
            if frame.f_code.co_qualname == "Trainer.run":
                os._exit(0)
        return self.env.step(action)
"""


def cpu_seconds(checkouts: list[Path], overrides: list[str], cache: Path) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "first_step.py").write_text(EXIT_AT_FIRST_STEP)
        processes = [
            subprocess.Popen(
                [sys.executable, checkout / "train.py", *overrides, f"run_dir={index}"],
                stdout=subprocess.DEVNULL,
                cwd=folder,
                env=offline_environment()
                | {"PYTHONPATH": str(checkout), "TORCHINDUCTOR_CACHE_DIR": str(cache)},
            )
            for index, checkout in enumerate(checkouts)
        ]
        ends = [os.wait4(process.pid, 0) for process in processes]
    if any(status for _, status, _ in ends):
        raise SystemExit(f"Failed: {' '.join(overrides)}")
    return [usage.ru_utime + usage.ru_stime for _, _, usage in ends]


def main() -> None:
    jobs = {name: [*rlref_words(x), "compile=true", "threads=1"] for name, x in WORKLOADS.items()}
    jobs["first-step"] = FIRST_STEP
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--workloads", nargs="+", choices=jobs, default=list(jobs))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cache", type=Path, help="keep the compiler's cache in this folder")
    arguments = parser.parse_args()
    print(f"{describe_machine()}\n\n| Workload | This, s | Other, s | Change |\n|---|--:|--:|--:|")
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    checkouts = [ROOT, arguments.other.resolve()]
    with tempfile.TemporaryDirectory() as scratch:
        cache = arguments.cache or Path(scratch)
        for name in arguments.workloads:
            overrides = [*jobs[name], "device=cpu"]
            runs = [cpu_seconds(checkouts, overrides, cache) for _ in range(1 + arguments.repeats)]
            warm = runs[1:]  # the first has filled the compiler's cache
            ours, theirs = map(median, zip(*warm, strict=True))
            change = median(this / other - 1 for this, other in warm)
            print(f"| {name} | {ours:.1f} | {theirs:.1f} | {change:+.1%} |", flush=True)


if __name__ == "__main__":
    main()
