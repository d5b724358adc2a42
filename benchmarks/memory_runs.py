"""The parts of memory.py that train for real. Each call gets a fresh process."""

import json
import logging
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import rlref
from rlref.units import format_bytes

COMMON = "device=cpu threads=1 compile=false wandb.mode=disabled"
SHORT = "eval.every_steps=0 eval.max_episode_steps=10"
LONG = "total_steps=2_000_000 env.num_envs=64 eval.max_episode_steps=500 wandb.mode=offline"
LONG += " checkpoint.every_steps=250_000"
DQN = "agent=dqn storage.warmup_steps=200 storage.steps_per_update=40 total_steps=600"
DQN += " env.num_envs=4 storage.capacity=5000"
PLAIN = f"{DQN} env=pong storage.compress=false"
PPO = "agent=ppo agent.epochs=1 env.num_envs=4 storage.rollout_steps=128 total_steps=1024"
RAW = "env.grayscale=false env.image_size=null"

GROWTH_RUNS = {
    "Rainbow, CartPole, 100,000-step buffer": f"{LONG} agent=rainbow env=cartpole "
    "storage.capacity=100_000 storage.steps_per_update=1024 agent.batch_size=64",
    "PPO, endless env": f"{LONG} agent=ppo env=gym env.id=memory_runs:Endless "
    "storage.rollout_steps=64 agent.epochs=1 agent.batch_size=512",
}
PLAN_RUNS = {
    "PPO, CartPole": f"{PPO} env=cartpole",
    "PPO, CartPole, wandb": f"{PPO} env=cartpole wandb.mode=offline",
    "DQN, LunarLander, 5M steps": f"{DQN} env=lunarlander storage.capacity=5_000_000",
    "DQN, layers 2 x 2048": f"{DQN} env=cartpole agent.hidden=[2048,2048] total_steps=400 "
    "agent.optimizer=adam",
    "Rainbow, layers 2 x 1024": f"{DQN} env=cartpole agent=rainbow agent.hidden=[1024,1024] "
    "agent.optimizer=adam total_steps=400",
    "DQN, batch 32,768": f"{DQN} env=cartpole agent.hidden=[256,256] agent.batch_size=32768 "
    "total_steps=400",
    "QR-DQN, 200 quantiles, batch 256": f"{DQN} env=cartpole agent=qr_dqn agent.atoms=200 "
    "agent.batch_size=256 total_steps=400",
    "PPO, Pong, compact, wandb": f"{PPO} env=pong env.num_envs=16 storage.rollout_steps=32 "
    "wandb.mode=offline",
    "PPO, Pong, nature, batch 512": f"{PPO} env=pong agent.torso=nature agent.hidden=[512] "
    "agent.batch_size=512 agent.optimizer=adam",
    "PPO, Pong, impala": f"{PPO} env=pong agent.torso=impala agent.batch_size=64 "
    "storage.rollout_steps=32 total_steps=256",
    "DQN, Pong, compact": f"{PLAIN} agent.batch_size=32",
    "DQN, Pong, nature, batch 256": f"{PLAIN} agent.torso=nature agent.hidden=[512] "
    "agent.batch_size=256 total_steps=400",
    "DQN, Pong, impala": f"{PLAIN} agent.torso=impala agent.batch_size=32 total_steps=400",
    "DQN, raw colour Pong, batch 100": f"{PLAIN} {RAW} agent.batch_size=100 total_steps=320",
    "PPO, raw colour Pong": f"{PPO} env=pong {RAW} storage.rollout_steps=32 agent.batch_size=32 "
    "total_steps=256",
    "DQN, Pong, compressed": f"{DQN} env=pong agent.batch_size=32 storage.capacity=100_000",
}
COMPILED_PLAN_RUNS = {
    "PPO, CartPole, compiled": f"{PPO} env=cartpole compile=true",
    "DQN, Pong, compiled": f"{PLAIN} agent.batch_size=32 compile=true",
}


class Endless(gym.Env[np.ndarray, int]):
    """Never ends. Pays 1 for naming the sign of the observation."""

    observation_space = gym.spaces.Box(-1, 1, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)  # type: ignore[assignment]

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._shown = 0.0
        return np.zeros(1, np.float32), {}

    def step(self, action: int) -> Any:
        reward, self._shown = float(action == (self._shown > 0)), 2 * self.np_random.random() - 1
        return np.array([self._shown], np.float32), reward, False, False, {}


def status_bytes(name: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def _train(words: str, folder: str) -> dict[str, Any]:
    warnings = logging.StreamHandler()
    warnings.setLevel(logging.WARNING)
    logging.getLogger("rlref").addHandler(warnings)
    last_of_each = {word.partition("=")[0]: word for word in f"{COMMON} {words}".split()}
    return rlref.train([*last_of_each.values(), f"run_dir={folder}"]).summary


def peak_against_plan(name: str, words: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        planned = _train(f"{SHORT} {words}", folder)["planned_peak_bytes"]
    peak = status_bytes("VmHWM")
    print(f"{name}: plan {format_bytes(planned)}, peak {format_bytes(peak)}, {peak / planned:.2f}")


def growth(name: str, words: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        steps = _train(words, folder)["steps"]
        lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    rows = (json.loads(line) for line in lines if "memory/rss_bytes" in line)
    resident = [row["memory/rss_bytes"] for row in rows if row["step"] >= steps / 10]
    first, last, most = resident[0], resident[-1], max(resident)
    print(
        f"{name}: {format_bytes(first)} at a tenth of {steps:,} steps, {format_bytes(last)} at "
        f"the end ({last / first - 1:+.2%}), at most {format_bytes(most)} ({most / first - 1:+.2%})"
    )
