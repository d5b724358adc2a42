import gc
import sys

import psutil
import pytest

from rlref.memory import heap, limits
from tests.memory import hungry


@pytest.fixture(autouse=True)
def nothing_leaked():
    if sys.platform != "linux":
        pytest.skip("the limits and the plan's factors are those of Linux")
    yield
    hungry.LEAKED.clear()


@pytest.fixture
def rss():
    """This process's resident bytes, with all that a run imports before its plan."""
    import rlref.runs.ending  # noqa: F401

    gc.collect()
    heap.release_free_pages()
    return psutil.Process().memory_info().rss


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Puts the process in a faked cgroup tree, given its line of /proc and the tree's files."""

    def fake(membership, files):
        for name, content in {"own": membership, **files}.items():
            path = tmp_path / "cgroup" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{content}\n")
        monkeypatch.setattr(limits, "CGROUP_ROOT", tmp_path / "cgroup")
        monkeypatch.setattr(limits, "OWN_CGROUPS", tmp_path / "cgroup" / "own")

    return fake
