"""The manual's random network distillation beside plain PPO, on DoorKey-8x8 at equal steps.

It needs the `minigrid` extra, and takes about 20 minutes of one core.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from machine import describe_machine, offline_environment

ROOT = Path(__file__).resolve().parents[1]
SEEDS = (1, 2, 3, 4, 5)
COMMON = "agent=ppo env=minigrid env.game=DoorKey-8x8 total_steps=200000 eval.episodes=30"
COMMON += " eval.every_steps=0 threads=1 wandb.mode=disabled log.quiet=true"
AGENTS = {"PPO": [], "RND": ["agent._target_=rnd:RND"]}


def scores(folder: Path, overrides: list[str], seed: int) -> tuple[float, float]:
    """The final evaluation, and the mean training return over the run's last tenth."""
    run = Path(tempfile.mkdtemp(dir=folder))
    command = [sys.executable, ROOT / "train.py", *COMMON.split(), *overrides]
    command += [f"seed={seed}", f"run_dir={run}"]
    subprocess.run(command, cwd=folder, env=offline_environment(), check=True)
    summary = json.loads((run / "summary.json").read_text())
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    late = [row for row in rows if "episode/return" in row and row["step"] > 0.9 * summary["steps"]]
    return summary["eval_return"], fmean(row["episode/return"] for row in late)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=list(AGENTS))
    names = parser.parse_args().agents
    print(f"{describe_machine()}\n")
    print("| Agent | Evaluation | By seed | Training return | By seed |\n|---|--:|---|--:|---|")
    with tempfile.TemporaryDirectory() as folder:
        page = (ROOT / "docs" / "extending.md").read_text()
        [code] = re.findall(r"```python\n(# rnd\.py.*?)```", page, re.S)
        Path(folder, "rnd.py").write_text(code)
        for name in names:
            overrides = AGENTS[name]
            columns = zip(*(scores(Path(folder), overrides, seed) for seed in SEEDS), strict=True)
            cells = [f"{fmean(x):.2f} | {', '.join(f'{each:.2f}' for each in x)}" for x in columns]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
