"""metrics.jsonl, the record of a run."""

import json
import logging
import math
import os
from collections.abc import Mapping
from pathlib import Path

from rlref.files import cannot_write

log = logging.getLogger(__name__)


class MetricsFile:
    def __init__(self, path: Path, keep_bytes: int) -> None:
        """Drops the rows after `keep_bytes`: those steps were not saved, and will happen again."""
        self._path = path
        try:
            self._file = path.open("a+b", buffering=0)
            size = self._file.seek(0, os.SEEK_END)
            if size < keep_bytes:
                log.warning(f"{path} is shorter than at the last save; its lost rows stay lost.")
                start = self._file.seek(max(0, size - 65536))
                keep_bytes = start + self._file.read().rfind(b"\n") + 1
            self._file.truncate(keep_bytes)
        except OSError as error:
            raise cannot_write(path, error) from None

    def log(self, step: int, row: Mapping[str, float]) -> None:
        values = {name: value if math.isfinite(value) else None for name, value in row.items()}
        line = json.dumps({"step": step, **values}).encode() + b"\n"
        try:
            while line:
                line = line[self._file.write(line) :]
        except OSError as error:
            raise cannot_write(self._path, error) from None

    def sync(self) -> int:
        """Puts every row on the disk, and returns the file's size."""
        try:
            os.fsync(self._file.fileno())
        except OSError as error:
            raise cannot_write(self._path, error) from None
        return self._file.seek(0, os.SEEK_END)

    def close(self) -> None:
        self._file.close()
