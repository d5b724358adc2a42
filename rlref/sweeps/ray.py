"""hydra/launcher=ray: a Ray task per job. Ray only books resources, so each job limits itself."""

import logging
import os
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import filelock

from rlref.errors import RlrefError, missing_extra, refuse_if
from rlref.sweeps.job import SweepJob, Task
from rlref.sweeps.launch import DIED, Dispatcher
from rlref.units import format_count, parse_bytes

log = logging.getLogger(__name__)

OBJECT_STORE_BYTES = 80 * 2**20  # about the least that Ray takes; jobs exchange nothing through it
# Each option that books a resource, with Ray's name for that, its least value, and an example.
_RESOURCES = {"num_cpus": ("CPU", 1, 2), "num_gpus": ("GPU", 0, 1), "memory": ("memory", 1, "4GB")}


class Ray(Dispatcher):
    """Its `launcher` is the content of conf/hydra/launcher/ray.yaml."""

    def check(self) -> None:
        if find_spec("ray") is None:
            raise missing_extra("This launcher", "ray")
        self._asked = dict(self.launcher["ray"]["remote"])
        self._needs = dict(self._asked.get("resources") or {})
        for name, (resource, least, example) in _RESOURCES.items():
            value = self._asked[name]
            if name == "memory" and value is None:
                continue
            is_size = name == "memory" and isinstance(value, str)
            amount: Any = parse_bytes(value) if is_size else value
            refuse_if(
                type(amount) not in (int, float) or amount % 1 or amount < least,  # 4e9 is a float
                f"hydra.launcher.ray.remote.{name}={value} is not valid: give a whole number from "
                f"{least} up, such as {example}.",
            )
            self._asked[name] = self._needs[resource] = int(amount)
        self._remote: Any = None
        self._lost: dict[int, str | None] = {}  # why, by the job's number

    def run(self, jobs: list[SweepJob]) -> None:
        for job in jobs:
            threads = job.settings and job.settings.threads
            refuse_if(
                isinstance(threads, int) and threads > self._asked["num_cpus"],
                f"threads={threads} is more than a job asks Ray for. Add "
                f"hydra.launcher.ray.remote.num_cpus={threads}.",
            )
        if self._remote is None:
            self._connect()
        super().run(jobs)

    def why_lost(self, job: SweepJob) -> str:
        return self._lost.get(job.number) or super().why_lost(job)

    def _connect(self) -> None:
        options: dict[str, Any] = {"logging_level": logging.WARNING} | self.launcher["ray"]["init"]
        address = options.pop("address", None) or os.environ.get("RAY_ADDRESS") or "local"
        self._home = {"HOME": str(Path.home())} if address == "local" else {}
        try:
            with self._kept_private() if address == "local" else ExitStack():
                import ray

                if address == "local":
                    small = {"include_dashboard": False, "object_store_memory": OBJECT_STORE_BYTES}
                    options = small | options
                self.cleanup.callback(ray.shutdown)
                with self.signals.kept():  # Ray would exit at SIGTERM, before the jobs have saved
                    ray.init(address, **options)
            self._remote = ray.remote(max_calls=1, **self._asked)(_work)
        except Exception as error:
            raise RlrefError(f"Ray could not start, or connect to {address}: {error}") from None
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        fits = any(all(node.get(k, 0) >= n for k, n in self._needs.items()) for node in nodes)
        refuse_if(
            not (fits or self.launcher["wait_for_nodes"]),
            f"No node of this Ray has what a job asks for ({self._needs}). Ask for less in "
            "hydra.launcher.ray.remote, or if nodes come on demand, set "
            "hydra.launcher.wait_for_nodes=true.",
        )
        private = "this machine alone (for a cluster, set hydra.launcher.ray.init.address)"
        log.info(f"Ray runs on {private if self._home else format_count(len(nodes), 'node')}.")

    @contextmanager
    def _kept_private(self) -> Iterator[None]:
        """On loopback, and silent. Even with usage statistics off, Ray asks the clouds' metadata
        servers where it is, unless its home holds a cluster file."""
        home = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()))
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        before = dict(os.environ)
        os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=str(home))
        os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(before)

    def launch(self, jobs: list[SweepJob]) -> None:
        import ray

        # Where the user keeps wandb offline, the nodes must not go online.
        variables = {name: value for name, value in os.environ.items() if name.startswith("WANDB_")}
        variables.pop("WANDB_SERVICE", None)
        place, pending = (os.getcwd(), sys.path, variables | self._home), {}
        for job in jobs:
            task = ray.cloudpickle.dumps(replace(self.task, jobs=[job]))
            pending[self._remote.remote(task, self._asked, *place)] = job.number
        while pending:
            for done in ray.wait(list(pending), timeout=1)[0]:
                number = pending.pop(done)
                try:
                    self._lost[number] = ray.get(done)
                except ray.exceptions.RayTaskError as error:
                    self._lost[number] = str(error)
                except ray.exceptions.RayError as error:
                    self._lost[number] = f"{DIED} ({type(error).__name__})."

    def is_busy(self, jobs: list[SweepJob], launching: bool) -> bool:
        """After a stop, the jobs that still wait for a node end with the connection."""
        waiting_only = all(job.outcome.status != "running" for job in jobs)
        return launching and not (self.stop_signal is not None and waiting_only)


def _work(
    pickled_task: bytes, asked: dict[str, Any], folder: str, path: list[str], env: dict[str, str]
) -> str | None:
    """Runs in a process of its own. Returns why the job could not begin, if so."""
    import ray

    unshared = f"A node does not see {folder}. All nodes must share it, and the run folders."
    if not os.path.isdir(folder):
        return unshared
    os.chdir(folder)
    sys.path += [entry for entry in path if entry not in sys.path]
    os.environ.update(env)
    if not asked["num_gpus"]:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    task: Task = ray.cloudpickle.loads(pickled_task)  # only now can the user's modules be found
    if not task.notes.is_dir():
        return unshared
    [job] = task.jobs
    assert job.settings is not None
    limits = [size for size in (asked["memory"], job.settings.memory.limit_bytes) if size]
    memory = replace(job.settings.memory, limit_bytes=min(limits, default=None))
    job.settings = replace(job.settings, memory=memory)
    task.cores, task.requeue = asked["num_cpus"], lambda: os._exit(1)  # Ray starts it again
    with _pinned(asked["num_cpus"]):
        task.run_apart(job)
    return None


@contextmanager
def _pinned(count: int) -> Iterator[None]:
    """To cores that no other job on this node has, if there are that many."""
    locks = Path(tempfile.gettempdir(), f"rlref-cores-{os.getuid()}")
    with ExitStack() as held:
        cores: list[int] = []
        for core in sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else ():
            if len(cores) < count:
                with suppress(filelock.Timeout, OSError):
                    held.enter_context(filelock.FileLock(locks / str(core), blocking=False))
                    cores.append(core)
        if len(cores) == count:
            os.sched_setaffinity(0, cores)
        yield
