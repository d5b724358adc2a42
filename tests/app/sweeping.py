"""What the tests of sweeps share."""

import json
import os
import re
import signal
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from safetensors.numpy import load_file

from tests.support import start, with_quick_defaults

SMALL = (
    "env.id=tests.app.sweep_toys:Cued env.num_envs=1 total_steps=600 agent.hidden=[8] "
    "agent.batch_size=8 log.every_steps=300"
)
DQN = f"agent=dqn {SMALL} storage.capacity=600 storage.warmup_steps=20 storage.steps_per_update=20"


def sweep_words(words):
    given = {word.partition("=")[0] for word in words.split()}
    base = [word for word in DQN.split() if word.partition("=")[0] not in given]
    return ["train", "-m", *with_quick_defaults([*base, *words.split()])]


def statuses(output):
    """The Status column of the closing table."""
    table = output[output.rindex("Job  Settings") :].split("\n\n")[0].splitlines()
    return [re.split(r"\s{2,}", line.strip())[2] for line in table[1:]]


def run_folders(parent):
    return sorted(path.parent for path in Path(parent).glob("*/run.json"))


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def weights(folder):
    return {
        name: array.tolist() for name, array in load_file(folder / "policy.safetensors").items()
    }


@contextmanager
def sweep_process(words, folder):
    """A real sweep, in a process group of its own as under a shell. Its output is in `log`."""
    with (folder / "log").open("w") as log:
        process = start(*sweep_words(words), cwd=folder, stdout=log, start_new_session=True)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_for(condition, process, folder):
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert process.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
        time.sleep(0.05)
    return found


def holding(folder):
    """The ids of the processes whose env is waiting for the file `go`."""
    return [int(path.name.split("-")[1]) for path in folder.glob("holding-*")]
