"""One measurement of the GPU benchmark, printed as JSON: gpu_jobs.py JOB AGENT DEVICE SECONDS."""

import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from time import perf_counter, process_time, thread_time
from typing import Any
from unittest.mock import patch

import numpy as np

import rlref
from rlref.memory.limits import usable_cores

Figures = dict[str, float]
FULL_ENVS, SMALL_ENVS = 64, 8
CAPACITY, WARMUP_STEPS, EPOCHS = 50_000, 1024, 4


def sizes(num_envs: int) -> tuple[int, int, int]:
    """PPO's rollout and minibatch, and the batch that replay gives after each vector step."""
    return 2 * num_envs, num_envs**2 // 2, 4 * num_envs


def rlref_words(agent: str, device: str, num_envs: int) -> list[str]:
    rollout_steps, minibatch, batch = sizes(num_envs)
    words = f"""
        agent={agent} env=breakout env.num_envs={num_envs} device={device} storage.on_device=true
        agent.torso=nature agent.hidden=[512] agent.layer_norm=false agent.optimizer=adam
        agent.lr=2.5e-4 agent.normalize_obs=false compile=false total_steps=1000000000
        precision={"float32" if device == "cpu" else "tf32"} log.every_steps=20000
        eval.episodes=0 wandb.mode=disabled
    """
    if agent == "ppo":
        words += f"storage.rollout_steps={rollout_steps} agent.batch_size={minibatch}"
        return [*words.split(), f"agent.epochs={EPOCHS}"]
    words += f"agent.batch_size={batch} storage.steps_per_update={num_envs}"
    return [*words.split(), f"storage.capacity={CAPACITY}", f"storage.warmup_steps={WARMUP_STEPS}"]


class _Measured(BaseException):
    """Ends a run without a last save."""


def timed_run(
    words: list[str], seconds: float, at_start: Callable[[Any], None] = lambda trainer: None
) -> Figures:
    """A real run, log and all. It is timed from its fifth update, over whole rollouts."""
    from rlref.trainer import Trainer

    run, figures = Trainer.run, {}

    def timed(trainer: Trainer, total_steps: int) -> Iterator[int]:
        steps = run(trainer, total_steps)
        while trainer.agent.updates < 5:
            yield next(steps)
        at_start(trainer)
        first, start, busy, cpu = trainer.step, perf_counter(), thread_time(), process_time()
        updates = -1
        while perf_counter() - start < seconds or trainer.agent.updates == updates:
            updates = trainer.agent.updates
            yield next(steps)
        figures.update(steps=trainer.step - first, seconds=perf_counter() - start)
        figures.update(main_seconds=thread_time() - busy, cpu_seconds=process_time() - cpu)
        raise _Measured

    with tempfile.TemporaryDirectory() as folder, patch.object(Trainer, "run", timed):  # noqa: SIM117
        with suppress(_Measured):
            rlref.train([*words, f"run_dir={folder}"])
    return figures


def host(agent: str, device: str, seconds: float) -> Figures:
    """The loop with the device's work left out, under random play."""
    import torch

    from rlref.envs.groups import DEVICE_RESEED_STEPS
    from rlref.learning.capture import Captured

    uploaded, simulators, graphs, make_graph = [0], [], [], Captured.__init__

    def noted(graph: Captured, *arguments: Any) -> None:
        make_graph(graph, *arguments)
        graphs.append(graph)

    def counted(source: Any) -> Any:
        uploaded[0] += source.nbytes if isinstance(source, np.ndarray) else 0
        return source

    def leave_out_the_device(trainer: Any) -> None:
        agent, runtime = trainer.agent, trainer.agent.runtime
        for graph in graphs:
            graph.replay = lambda: None
        acting = agent._policy.fast
        choice = acting.outputs[0]  # the actions, or their values
        acting.replay = choice.normal_ if choice.is_floating_point() else lambda: choice.random_(4)
        agent.network.value = lambda obs: torch.zeros(len(obs), device=obs.device)
        torch.set_num_threads(1)  # what is left of the tensor code stands for kernel launches
        upload, tensor = runtime.upload, runtime.tensor
        runtime.upload = lambda out, source: upload(out, counted(source))
        runtime.tensor = lambda source: tensor(counted(source))
        simulators.append(trainer.envs.groups[0].simulator)

    # The first update is real, so on a CPU it gets a small network.
    words = [*rlref_words(agent, device, FULL_ENVS), "agent.torso=[[2,12,12]]", "agent.hidden=[8]"]
    with patch("rlref.envs.atari.NativeAtari.close"), patch.object(Captured, "__init__", noted):
        figures = timed_run(words, seconds, leave_out_the_device)
    start = perf_counter()  # too rare to be met in a short run, and every emulator waits for it
    for seed in range(3):
        simulators[0].reset(np.array([0]), np.array([seed]))
    reseeding = (perf_counter() - start) / 3 / DEVICE_RESEED_STEPS
    steps = figures["steps"]
    return figures | {
        "main_us": 1e6 * figures["main_seconds"] / steps,
        "reseeding_us": 1e6 * reseeding,
        "uploaded_bytes": uploaded[0] / steps,
    }


def emulators(num_envs: int, seconds: float) -> Figures:
    from ale_py.vector_env import AtariVectorEnv

    envs = AtariVectorEnv(
        "breakout", num_envs, num_threads=usable_cores(), autoreset_mode="SameStep"
    )
    envs.reset(seed=0)
    rng, steps, start = np.random.default_rng(0), 0, perf_counter()
    while perf_counter() - start < seconds:
        envs.step(rng.integers(4, size=num_envs))
        steps += num_envs
    return {"steps": steps, "seconds": perf_counter() - start}


def sb3(agent: str, device: str, num_envs: int, seconds: float) -> Figures:
    import ale_py  # noqa: F401  (registers the Atari ids)
    from stable_baselines3 import DQN, PPO
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack

    workers: Any = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    envs = VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", num_envs, 0, **workers), 4)
    rollout_steps, minibatch, batch = sizes(num_envs)
    model: Any
    if agent == "ppo":
        model = PPO("CnnPolicy", envs, 2.5e-4, rollout_steps, minibatch, EPOCHS, device=device)
        model.learn(1)
    else:
        model = DQN(
            "CnnPolicy", envs, 2.5e-4, CAPACITY, WARMUP_STEPS, batch, train_freq=1, device=device
        )
        model.learn(WARMUP_STEPS + 5 * num_envs)
        model.exploration_schedule = lambda progress: 0.05
    first, start = model.num_timesteps, perf_counter()
    while perf_counter() - start < seconds:
        model.learn(8 * num_envs, reset_num_timesteps=False)
    figures = {"steps": model.num_timesteps - first, "seconds": perf_counter() - start}
    envs.close()
    return figures


def main(job: str, agent: str, device: str, seconds: float) -> Figures:
    num_envs = SMALL_ENVS if device == "cpu" else FULL_ENVS
    if job == "emulators":
        return emulators(num_envs, seconds)
    if job == "host":
        return host(agent, device, seconds)
    if job == "sb3":
        return sb3(agent, device, num_envs, seconds)
    return timed_run(rlref_words(agent, device, num_envs), seconds)


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], sys.argv[2], sys.argv[3], float(sys.argv[4]))))
