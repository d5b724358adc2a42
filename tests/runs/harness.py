"""Tiny runs, ways to stop them at a known step, and ways to compare what they leave."""

import json
import multiprocessing
import os
import resource
import signal
import sys
import time
import zipfile
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import rlref
from rlref.app import cli
from rlref.runs.job import Job
from rlref.runs.start import run_job
from rlref.trainer import Trainer
from tests.support import rows, settings_of, with_quick_defaults

SMALL = "agent.hidden=[8] agent.batch_size=16 env.num_envs=2 eval.max_episode_steps=30"
SMALL += " agent.optimizer=adam agent.lr=0.003"
REPLAY = f"{SMALL} storage.capacity=150 storage.warmup_steps=40 storage.steps_per_update=16"
REPLAY += " storage.n_step=3 agent.target_every_steps=100"
ROLLOUT = f"{SMALL} storage.rollout_steps=25 agent.epochs=1"
DQN = f"agent=dqn env=cartpole {REPLAY} total_steps=400"
PPO = f"agent=ppo env=cartpole {ROLLOUT} total_steps=400"


_composed = cache(settings_of)


def train(run_dir, words, env_factory=None):
    """Composes the same words only once, since Hydra takes as long as one of these runs."""
    settings = _composed(" ".join(with_quick_defaults(words)), env_factory)
    return run_job(replace(settings, run_dir=str(run_dir)), Job(env_factory))


class Crash(BaseException):
    """Like a kill, this leaves no time to save."""


@contextmanager
def at_step(step, action):
    """Calls action(trainer) just before the safe point of that step."""
    run = Trainer.run

    def run_with_cue(trainer, total_steps):
        for now in run(trainer, total_steps):
            if now == step:
                action(trainer)
            yield now

    with patch.object(Trainer, "run", run_with_cue):
        yield


def stop_at(step, run_dir, words, **options):
    with (
        at_step(step, lambda _: signal.raise_signal(signal.SIGTERM)),
        pytest.raises(rlref.Interrupted),
    ):
        train(run_dir, words, **options)


def crash_at(step, run_dir, words):
    def crash(_):
        raise Crash

    with at_step(step, crash), pytest.raises(Crash):
        train(run_dir, words)


def resume(run_dir, *words, **options):
    return rlref.train([f"resume={run_dir}", *words], **options)


def summary(run_dir):
    return json.loads(Path(run_dir, "summary.json").read_text())


def checkpoints(run_dir):
    return sorted(Path(run_dir, "checkpoints").glob("step-*.npz"))


def saved_steps(run_dir):
    return [int(path.stem.removeprefix("step-")) for path in checkpoints(run_dir)]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def last_state(run_dir):
    """The last checkpoint's arrays, as numpy itself reads them, and the rest of its state."""
    with np.load(checkpoints(run_dir)[-1], allow_pickle=False) as saved:
        arrays = {name: saved[name] for name in saved.files if name.startswith("state/")}
        state = json.loads(saved["state.json"])["state"]["trainer"]
    return {name: array for name, array in arrays.items() if array.size}, state


def log_without_timings(run_dir):
    return [
        {name: value for name, value in row.items() if not name.startswith(("time/", "memory/"))}
        for row in rows(run_dir)
    ]


def assert_same_run(expected, actual):
    (arrays, state), (other_arrays, other_state) = last_state(expected), last_state(actual)
    assert state == other_state
    assert arrays.keys() == other_arrays.keys()
    for name in arrays:
        if not name.endswith("arena"):  # its unused bytes may hold anything
            assert arrays[name].tobytes() == other_arrays[name].tobytes(), name
    assert log_without_timings(expected) == log_without_timings(actual)
    for name in ("policy.safetensors", "best.safetensors"):
        assert Path(expected, name).read_bytes() == Path(actual, name).read_bytes(), name
    assert summary(actual)["updates"] > 0
    assert summary(actual)["exact"]


def rewrite_member(path, member, change):
    """Changes one member of a checkpoint, and leaves every checksum right."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members[member] = change(members[member])
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def flip_byte(path, position):
    content = bytearray(path.read_bytes())
    content[position] ^= 0xFF
    path.write_bytes(content)


def wait_until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def _command(words, notes, pause_step, max_file_bytes, with_helper):
    os.setsid()
    multiprocessing.set_start_method(None, force=True)
    output = os.open(notes / "output", os.O_WRONLY | os.O_CREAT)
    os.dup2(output, 1)
    os.dup2(output, 2)
    sys.argv = ["rlref"]
    if max_file_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))

    def pause(_):
        if with_helper and os.fork() == 0:
            time.sleep(240)
            os._exit(0)
        (notes / "paused").touch()
        wait_until((notes / "go").exists)

    with at_step(pause_step, pause), patch("rlref.report.single.plot_run"):
        sys.exit(cli.main(["train", *words]))


class Process:
    """`rlref train` as a real process in a group of its own, which can wait at a known step.

    It is forked from a server that has only imported the libraries, which saves seconds.
    """

    def __init__(self, notes, run_dir, words, pause_step=None, max_file_bytes=0, with_helper=False):
        self._notes = notes
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["rlref.runs.ending", "rlref.report.single", __name__])
        words = [*with_quick_defaults(words), f"run_dir={run_dir}"]
        self._process = context.Process(
            target=_command, args=(words, notes, pause_step, max_file_bytes, with_helper)
        )
        self._process.start()
        self.pid = self._process.pid
        if pause_step is not None:
            wait_until(lambda: (notes / "paused").exists() or not self._process.is_alive())
            assert self._process.is_alive(), self.output

    @property
    def output(self):
        return (self._notes / "output").read_text()

    def go_on(self):
        (self._notes / "go").touch()

    def wait(self):
        wait_until(lambda: self._process.exitcode is not None)
        return self._process.exitcode
