"""An env that misbehaves on cue, once its run is under way."""

import inspect
import os
import signal
import time
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box

from tests.toys import Endless

CUE_STEP = 60


class Cued(Endless):
    """`fault` is `raise`, `exit`, `die`, `hold` (slow until the file `go` exists) or `none`."""

    def __init__(self, fault="none", width=1):
        self.fault, self.steps, self.width = fault, 0, width
        self.observation_space = Box(-1, 1, (width,), np.float32)

    def observe(self):
        return np.resize(super().observe(), self.width)

    def outcome(self, action):
        self.steps += 1
        if self.steps >= CUE_STEP and self.fault != "none" and _is_training():
            self._misbehave()
        return super().outcome(action)[0], False, self.t >= 10

    def _misbehave(self):
        if self.fault == "raise":
            raise ValueError("the env broke")
        if self.fault == "exit":
            raise SystemExit(3)
        if self.fault == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if not Path("go").exists():
            Path(f"holding-{os.getpid()}").touch()
            time.sleep(0.25)


def _is_training():
    """The checks before a run step the env too."""
    frame = inspect.currentframe()
    while frame and frame.f_globals["__name__"] != "rlref.trainer":
        frame = frame.f_back
    return frame is not None


class Pays(Endless):
    """Each episode is one step, and pays the same whatever is played."""

    def __init__(self, pay):
        self.pay = pay

    def outcome(self, action):
        return self.pay, True, False


class CountsCards(Pays):
    """Pays the number of cards that its process is shown."""

    def __init__(self):
        self.pay = len(os.environ["CUDA_VISIBLE_DEVICES"].replace(",", " ").split())
