"""TensorBoard's event files, with the keys that wandb gets."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from rlref.errors import missing_extra
from rlref.runs.folder import RunFolder, TrainResult
from rlref.runs.rows import AveragingLogger, read_rows
from rlref.settings.schema import Settings

log = logging.getLogger(__name__)

SUFFIX = ".rlref"
FLUSH_SECONDS = 5


def require_tensorboard() -> None:
    if find_spec("tensorboard") is None:
        raise missing_extra("log.tensorboard", "tensorboard")


def write_if_missing(folder: RunFolder, settings: Settings, finished: TrainResult) -> None:
    """For a run that ended before anyone asked for event files."""
    if settings.log.tensorboard and not any(folder.tensorboard.glob(f"*{SUFFIX}")):
        require_tensorboard()
        TensorBoardLogger(folder, finished.summary.get("wall_seconds", 0)).close()


class TensorBoardLogger(AveragingLogger):
    """Starts by writing metrics.jsonl out again, so a kill leaves neither a gap nor a step twice.

    `wall_seconds` is how long the run has trained so far.
    """

    def __init__(self, folder: RunFolder, wall_seconds: float) -> None:
        from torch.utils.tensorboard import SummaryWriter

        super().__init__()
        self._began, self._seconds, self._broken = time.time() - wall_seconds, 0.0, False
        with self._harmlessly():
            for old in folder.tensorboard.glob(f"events.out.tfevents.*{SUFFIX}"):
                old.unlink()
            self._writer = SummaryWriter(
                str(folder.tensorboard), flush_secs=FLUSH_SECONDS, filename_suffix=SUFFIX
            )
            for row in read_rows(folder.metrics_file):
                numbers = {name: float("nan") if x is None else x for name, x in row.items()}
                self.log(int(numbers.pop("step")), numbers)

    @contextmanager
    def _harmlessly(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._broken = True
            log.warning(
                f"TensorBoard's file could not be written ({error}). The run is not affected, "
                "and metrics.jsonl has every row."
            )

    def write(self, step: int, row: dict[str, Any]) -> None:
        if not self._broken:
            self._seconds = row.get("time/wall_seconds", self._seconds)
            with self._harmlessly():
                for name, value in row.items():
                    self._writer.add_scalar(name, value, step, self._began + self._seconds)

    def close(self) -> None:
        if not self._broken:
            with self._harmlessly():
                self._writer.close()
