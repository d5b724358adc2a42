"""PPO on an Atari game, then Stable-Baselines3's PPO for as many seconds, each on one thread.

    python benchmarks/equal_time.py --game qbert --steps 250000

Each pair is a line of benchmarks/data/equal_time.jsonl. With no game, only the table is made.
"""

import argparse
from time import perf_counter
from typing import Any

from ledger import LEAN, Ledger, Run, describe_run, folder_for, train

import rlref

SEED = 1
GAMES = 10


def run_sb3(game: str, seconds: float) -> Run:
    """With rl-baselines3-zoo's numbers, whose slow decay is left out of so short a run."""
    import ale_py  # noqa: F401  (registers the Atari ids)
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecFrameStack

    def make_envs(count: int, seed: int) -> Any:
        env_id = f"{game.title().replace('_', '')}NoFrameskip-v4"
        return VecFrameStack(make_atari_env(env_id, count, seed=seed), 4)

    torch.set_num_threads(1)
    zoo: dict[str, Any] = {"n_steps": 128, "n_epochs": 4, "batch_size": 256, "ent_coef": 0.01}
    zoo |= {"learning_rate": 2.5e-4, "clip_range": 0.1, "vf_coef": 0.5}
    model = PPO("CnnPolicy", make_envs(8, SEED), seed=SEED, device="cpu", **zoo)
    deadline = perf_counter() + seconds
    while perf_counter() < deadline:  # the last rollout is finished, and learnt from
        model.learn(1, reset_num_timesteps=False)
    measured = {"sb3_steps": model.num_timesteps}
    for name, greedy in (("sb3_greedy", True), ("sb3_sampled", False)):
        mean: Any = evaluate_policy(model, make_envs(GAMES, 1000), GAMES, deterministic=greedy)[0]
        measured[name] = round(float(mean))
    return measured


def measure(game: str, steps: int) -> Run:
    words = ["agent=ppo", f"env={game}", f"total_steps={steps}"]
    run_dir = folder_for(words) / f"seed{SEED}"
    if run_dir.exists():
        raise SystemExit(f"A timed run starts afresh. Remove {run_dir}.")
    start = perf_counter()
    train(*words, f"seed={SEED}", f"run_dir={run_dir}", *LEAN)
    seconds = round(perf_counter() - start)
    scores = rlref.evaluate([f"checkpoint={run_dir}", f"episodes={GAMES}", f"seed={SEED}"])
    ours = {"seconds": seconds, "score": round(scores["mean"])}
    return describe_run(words, SEED, run_dir) | ours | run_sb3(game, seconds)


def cells(runs: list[Run]) -> list[str]:
    (run,) = runs
    keys = ("seconds", "score", "sb3_greedy", "sb3_sampled", "sb3_steps")
    return [f"{run[key]:,}" for key in keys]


LEDGER = Ledger(
    "equal_time", "| Settings | Seconds | rlref | SB3, greedy | SB3, sampled | SB3's steps |", cells
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", help="as ale-py spells it, such as space_invaders")
    parser.add_argument("--steps", type=int, default=250_000, help="rlref's budget")
    args = parser.parse_args()
    LEDGER.record([measure(args.game, args.steps)] if args.game else [])
