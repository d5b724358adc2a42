"""One recipe on any Atari game: `recipe=general` with sticky actions, scored on 30 fresh games.

    python benchmarks/atari.py --agent ppo --steps 2000000 --games breakout qbert

Each run is a line of benchmarks/data/atari.jsonl. With no games, only the table is made. Run it
again after a kill, and it goes on. `rlref report runs/results` draws the figures.
"""

import argparse

import numpy as np
from ledger import Ledger, Run, describe_run, folder_for, summary_of, train

from rlref.report import aggregates
from rlref.report.baselines import ATARI_57, read_baselines

SEED = 11  # no recipe was tuned on it
GAMES = 30
BASELINES = read_baselines(ATARI_57)
# After 2,500,000 steps with sticky actions (Clark et al. 2025).
BTR = {"breakout": 173, "qbert": 2070, "space_invaders": 680, "ms_pacman": 2142, "pong": 9.2}


def measure(agent: str, steps: int, game: str) -> Run:
    words = [f"agent={agent}", "env=atari", f"env.game={game}", "recipe=general"]
    words += ["env.sticky_action_prob=0.25", f"total_steps={steps}"]
    run_dir = folder_for(words) / f"seed{SEED}"
    only_at_the_end = ("eval.every_steps=0", f"eval.episodes={GAMES}")
    train(*words, f"seed={SEED}", f"run_dir={run_dir}", "threads=1", *only_at_the_end)
    summary = summary_of(run_dir)
    return describe_run(words, SEED, run_dir) | {
        "entrant": f"{agent}, {steps / 1e6:g}M",
        "game": game,
        "score": round(summary["eval_return"], 1),
        "minutes": round(summary["wall_seconds"] / 60),
    }


class AcrossGames(Ledger):
    """A row per game, and a column per agent and budget."""

    def table(self) -> str:
        columns: dict[str, dict[str, Run]] = {}
        for run in self.recorded():
            columns.setdefault(run["entrant"], {})[run["game"]] = run
        rows = [["Game", "Human", "BTR, 2.5M", *columns]]
        for game in sorted({game for runs in columns.values() for game in runs}):
            marks = [f"{BASELINES[game].human:,g}", f"{BTR[game]:,}" if game in BTR else ""]
            found = (
                self.cells([runs[game]]) if game in runs else [""] for runs in columns.values()
            )
            rows.append([game, *marks, *(cell for (cell,) in found)])
        for name, statistic in (("Median", aggregates.median), ("IQM", aggregates.iqm)):
            values = (statistic(_normalized(runs)) for runs in columns.values())
            rows.append([f"{name}, of human", "", "", *(f"{value:.0%}" for value in values)])
        head, *body = (f"| {' | '.join(row)} |" for row in rows)
        return "\n".join([head, "|---|" + "--:|" * (len(rows[0]) - 1), *body]) + "\n"


def _normalized(runs: dict[str, Run]) -> aggregates.Games:
    return [np.array([BASELINES[game].normalized(run["score"])]) for game, run in runs.items()]


def cells(runs: list[Run]) -> list[str]:
    return [f"{run['score']:,g} ({run['minutes']} min)" for run in runs]


LEDGER = AcrossGames("atari", "| Game | Human | BTR, 2.5M |", cells)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agent", default="ppo")
    parser.add_argument("--steps", type=int, default=2_000_000)
    parser.add_argument("--games", nargs="+", choices=BASELINES, default=[], metavar="GAME")
    args = parser.parse_args()
    LEDGER.record([])
    for game in args.games:
        LEDGER.record([measure(args.agent, args.steps, game)])
