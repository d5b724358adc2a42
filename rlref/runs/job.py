"""What a run needs to know about how it was started, and where it therefore lives."""

import logging
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from rlref.envs.specimen import Specimen
from rlref.errors import refuse_if
from rlref.files import cannot_write
from rlref.formats.keys import earlier_identities
from rlref.paths import user_path
from rlref.runs.callback import Callback
from rlref.runs.folder import RunFolder
from rlref.runs.invocation import path_hint
from rlref.runs.sameness import as_once_saved, differing
from rlref.runs.signals import StopSignals
from rlref.runs.user_code import UserCode
from rlref.settings.identity import fingerprint, result_settings
from rlref.settings.keys import Flat
from rlref.settings.parsing import flatten
from rlref.settings.rules import to_config
from rlref.settings.schema import Settings

log = logging.getLogger(__name__)

RUNS = Path("runs")


@dataclass(frozen=True)
class Job:
    env_factory: Any = None
    parallel_jobs: int = 1  # on this machine, sharing its cores and memory
    label: str = ""  # set when other jobs print to the same terminal
    signals: StopSignals = field(default_factory=StopSignals)
    started_at: float = field(default_factory=time.monotonic)
    callback: Callback | None = None
    cores: int | None = None  # that were booked for it
    specimen: Specimen = field(default_factory=Specimen)


def agent_and_env(settings: Settings) -> str:
    return re.sub(r"[^\w.-]", "_", f"{settings.agent.name}-{settings.env.name}"[:80]).lstrip(".")


def wandb_group(settings: Settings) -> str:
    """The same for all the seeds of one variant."""
    variant = result_settings(to_config(settings))
    del variant["seed"]
    parts = (settings.experiment, agent_and_env(settings), fingerprint(variant))
    return settings.wandb.group or "-".join(filter(None, parts))[-128:]


def planned_folder(
    settings: Settings, parent: Path | None = None, code: UserCode | None = None
) -> Path | None:
    """The folder that follows from the settings; None if the run is to get a new one.

    Without `code`, it is that of the first run with these settings.
    """
    named = experiment_folder(settings.experiment) if settings.experiment is not None else None
    if settings.run_dir is not None:
        return user_path(settings.run_dir)
    if (parent := parent or named) is None:
        return None
    identity = result_settings(to_config(settings))
    name = f"{agent_and_env(settings)}-seed{settings.seed}-{fingerprint(identity)}"
    other = None
    for path in _namesakes(settings, identity, parent):
        if not (
            edits := code and code.edits_since(RunFolder(path).read_identity().get("code", {}))
        ):
            return path
        other = path, edits
    if other is not None:
        _say_why_not(*other)
    if code is not None and (parent / name).exists():
        name += f"-{fingerprint(code.digests | code.files)}"
    return parent / name


def _say_why_not(path: Path, edits: str) -> None:
    """A run that starts over in silence might never finish, if its data differ at each start."""
    log.warning(
        f"This is a new run beside {path}, since {edits} changed. To go on with that one, use "
        f"{path_hint('resume', path)}."
    )


def _namesakes(settings: Settings, identity: Flat, parent: Path) -> Iterator[Path]:
    """The folders of the runs with these settings, whatever their code."""
    # agent=dqn agent.noisy=true is the run that agent=noisy_dqn began.
    yield from sorted(parent.glob(f"*-seed{settings.seed}-{fingerprint(identity)}*"))
    older = result_settings(as_once_saved(settings) | {"init_weights": None})
    patterns = {fingerprint(each): each for each in (older, *earlier_identities(older))}
    demos = settings.demos
    if (settings.init_from and not settings.init_weights) or (demos.source and not demos.digest):
        patterns["*"] = {}  # a file is gone
    for ending, hashed in patterns.items():
        vouched_for = {key for key in hashed if hashed[key] == identity.get(key)}
        for folder in map(RunFolder, sorted(parent.glob(f"*-seed{settings.seed}-{ending}"))):
            saved = flatten(folder.read_config()) if folder.holds_run else {}
            is_older = "code" not in folder.read_identity()
            if vouched_for.issuperset(differing(saved, settings, is_older)):
                yield folder.path


def experiment_folder(name: str) -> Path:
    refuse_if(
        not re.fullmatch(r"[^./\\][^/\\]*", name),  # reports pass over hidden folders
        f"experiment={name} must be a plain name, since it names a folder.",
    )
    return user_path(RUNS / name)


def new_folder(stem: str, parent: Path = RUNS) -> Path:
    """Makes a folder that nobody else has, even a run that starts in the same second."""
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{stem}"
    for attempt in count(1):
        path = parent / (name if attempt == 1 else f"{name}-{attempt}")
        try:
            path.mkdir(parents=True)
            break
        except OSError as error:
            if not os.path.lexists(path):
                raise cannot_write(path, error) from None
    return path


def new_run_folder(settings: Settings) -> Path:
    return new_folder(f"{agent_and_env(settings)}-seed{settings.seed}")


@contextmanager
def leaving_nothing_empty(folder: Path) -> Iterator[None]:
    """Afterwards, removes whichever of `folder` and its parents are both new and empty."""
    new = [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
    try:
        yield
    finally:
        for path in new:
            with suppress(OSError):
                path.rmdir()
