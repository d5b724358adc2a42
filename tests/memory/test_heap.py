import ctypes
import platform

import pytest

from rlref.runs import heap
from tests.support import rows, train
from tests.toys import Endless

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="about glibc's heap")
MB = 1_000_000


class Stranding(Endless):
    """Each step leaves a hole of 2 MB, too small for the next and kept apart by an unused block."""

    def __init__(self):
        self.libc, self.between = ctypes.CDLL(None), []
        self.libc.malloc.restype = ctypes.c_void_p
        self.libc.free.argtypes = [ctypes.c_void_p]

    def outcome(self, action):
        size = 2 * MB + 64 * len(self.between)
        hole = self.libc.malloc(size)
        ctypes.memset(hole, 1, size)
        self.between.append(self.libc.malloc(size))
        self.libc.free(hole)
        return super().outcome(action)

    def close(self):
        while self.between:
            self.libc.free(self.between.pop())
        self.libc.malloc_trim(0)  # or the run would live in what its probe left


def test_holes_in_the_heap_do_not_stay_resident(tmp_path, monkeypatch):
    def growth(seconds):
        monkeypatch.setattr(heap, "RELEASE_SECONDS", seconds)
        words = "agent=ppo env.num_envs=1 storage.rollout_steps=10 agent.batch_size=10"
        words += " total_steps=80 log.every_steps=20 eval.max_episode_steps=2 memory.watch=false"
        train(tmp_path / str(seconds), words, Stranding)
        resident = [row["memory/rss_bytes"] for row in rows(tmp_path / str(seconds), "train/lr")]
        return resident[-1] - resident[0]

    assert growth(1000) > 80 * MB
    assert growth(0) < 10 * MB
