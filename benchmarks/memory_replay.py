"""The parts of memory.py that measure the replay. Each call gets a fresh process."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from time import perf_counter, process_time, thread_time
from types import SimpleNamespace
from typing import Any

import numpy as np
from memory_runs import status_bytes

from rlref.app.api import settings_for
from rlref.config.request import parse_request
from rlref.core import Storage, Transition
from rlref.runs import build
from rlref.runs.checkpoints import Checkpoints
from rlref.runs.hardware import choose_hardware, tuned_process
from rlref.runs.job import Job
from rlref.runs.spec import RunSpec, specify
from rlref.units import format_bytes

REPLAY_ALONE = "agent=dqn compile=false storage.warmup_steps=0 storage.steps_per_update=1"


@contextmanager
def spec_of(words: str) -> Iterator[RunSpec]:
    request = parse_request(f"device=cpu threads=1 {words}".split())
    settings = choose_hardware(settings_for(request), 1, must_compile=False)
    with ExitStack() as cleanup:
        spec = specify(settings, Job(), Path(tempfile.gettempdir()), False, cleanup)
        spec.envs.start()
        yield spec


def random_play(spec: RunSpec, steps: int) -> Iterator[Transition]:
    envs, rng = spec.envs, np.random.default_rng(steps)
    for _ in range(steps // envs.num_envs):
        envs.send(envs.actions.random(rng, envs.num_envs))
        yield envs.recv()[0]


def storage_for(spec: RunSpec) -> Storage:
    return build.make_storage(spec, build.make_runtime(spec.settings, must_compile=False))


def filled(spec: RunSpec, steps: int) -> Storage:
    storage = storage_for(spec)
    for transition in random_play(spec, steps):
        storage.add(transition, {})
    return storage


def _pixel_words(game: str, steps: int) -> str:
    return (
        f"{REPLAY_ALONE} env=atari env.game={game} env.num_envs=4 agent.batch_size=32 "
        f"storage.capacity={steps} storage.prioritized=true"
    )


def _filled_and_weighed(spec: RunSpec, steps: int) -> Storage:
    for _ in random_play(spec, 400):  # the emulators take their own memory first
        pass
    before = status_bytes("VmRSS")
    storage = filled(spec, steps)
    held, resident = storage.metrics()["storage/steps"], status_bytes("VmRSS") - before
    print(
        f"{spec.settings.env.game}: {held:,} steps in {format_bytes(resident)}, "
        f"{resident / held:.0f} B a step resident, {storage.nbytes / held:.0f} B logged, "
        f"bound {spec.plan.parts['storage'] / steps:.0f} B"
    )
    return storage


def bytes_per_step(game: str, steps: int) -> None:
    with spec_of(_pixel_words(game, steps)) as spec:
        _filled_and_weighed(spec, steps)


def million_on_pong(steps: int) -> None:
    with ExitStack() as stack:
        spec = stack.enter_context(spec_of(_pixel_words("pong", steps)))
        storage = _filled_and_weighed(spec, steps)

        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
        before, wall, cpu = status_bytes("VmRSS"), perf_counter(), process_time()
        file = Checkpoints(folder, keep=1).save(steps, storage.state_dict(), {})
        print(
            f"saving {format_bytes(file.stat().st_size)}: {perf_counter() - wall:.2f} s "
            f"({process_time() - cpu:.2f} s of CPU), "
            f"{format_bytes(status_bytes('VmHWM') - before)} of extra memory"
        )

        small = stack.enter_context(spec_of(_pixel_words("pong", steps // 100)))
        _compare("Pong, prioritized", filled(small, steps // 100), storage, spec)


def cost_on_vectors(prioritized: bool) -> None:
    words = (
        f"{REPLAY_ALONE} env=lunarlander env.num_envs=8 agent.batch_size=128 "
        f"storage.prioritized={prioritized}"
    )
    storages = []
    with ExitStack() as stack:
        for steps in (10_000, 1_000_000):
            spec = stack.enter_context(spec_of(f"{words} storage.capacity={steps}"))
            transitions = list(random_play(spec, 8000))
            storages.append(storage_for(spec))
            for index in range(steps // 8):
                storages[-1].add(transitions[index % len(transitions)], {})
        name = f"LunarLander, {'prioritized' if prioritized else 'uniform'}"
        _compare(name, storages[0], storages[1], spec)


def _compare(name: str, small: Storage, large: Storage, spec: RunSpec) -> None:
    """The two take turns, so that both meet the same load. A sample includes its new priorities."""
    rounds, calls = 21, 100
    rng = np.random.default_rng(0)
    priorities = rng.exponential(size=spec.settings.agent.batch_size).astype(np.float32)
    transitions = list(random_play(spec, calls * spec.envs.num_envs))
    costs: dict[str, list[float]] = {"insert": [], "sample": []}
    for turn in range(rounds):
        for storage in (small, large):
            start = process_time()
            for transition in transitions:
                storage.add(transition, {})
            middle = process_time()
            for call in range(calls):
                for batch in storage.due(turn * calls + call + 1):
                    batch.priorities = priorities
            costs["insert"].append(1e6 * (middle - start) / calls)
            costs["sample"].append(1e6 * (process_time() - middle) / calls)
    for operation, times in costs.items():
        few, many = median(times[::2]), median(times[1::2])
        print(f"{name}, {operation}: {few:.0f} us small, {many:.0f} us large, {many / few:.2f}x")


def compression_share(game: str, compile: bool, steps: int) -> None:
    """CPU time in the frame store during real training, as a share of all the CPU time.

    Plain frames take some time too, so this is more than compression adds.
    """
    warmup = 1000
    words = f"agent=dqn env=atari env.game={game} compile={compile} storage.warmup_steps={warmup}"
    with spec_of(words) as spec, tuned_process(spec.settings):
        logging.disable(logging.INFO)
        runtime = build.make_runtime(spec.settings, compile)
        trainer = build.make_trainer(spec, runtime, SimpleNamespace(log=lambda *_: None))
        storage: Any = trainer.storage
        for _ in trainer.run(warmup + 200):
            pass
        spent = [0.0]

        def timed(method: Any) -> Any:
            def call(argument: np.ndarray) -> Any:
                start = thread_time()
                result = method(argument)
                spent[0] += thread_time() - start
                return result

            return call

        frames = storage._frames
        frames.put, frames.get = timed(frames.put), timed(frames.get)
        start = process_time()
        for _ in trainer.run(trainer.step + steps):
            pass
        share, mode = spent[0] / (process_time() - start), "compiled" if compile else "eager"
        print(f"{game}, {mode}: {share:.1%} of the CPU time is in the compressed frame store")
