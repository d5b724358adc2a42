"""metrics.jsonl, the record of a run. Every row goes through here."""

import json
import logging
import math
import os
from collections.abc import Mapping
from functools import cached_property
from io import FileIO
from pathlib import Path

from rlref.core import Logger
from rlref.files import cannot_write, writing

log = logging.getLogger(__name__)


class MetricsFile:
    """Its size counts each line ending as one byte, and so outlives a conversion of them."""

    def __init__(self, path: Path) -> None:
        self._path, self._size = path, 0
        self.followers: list[Logger] = []  # each gets every row that is written

    @cached_property
    def _file(self) -> FileIO:
        return FileIO(self._path, "a")

    def drop_rows_after(self, size: int) -> None:
        """Their steps were not saved, and will happen again."""
        with writing(self._path), self._path.open("a+b") as lines:
            end = lines.seek(0)
            while self._size < size and (line := lines.readline()).endswith(b"\n"):
                self._size, end = self._size + len(line.rstrip()) + 1, lines.tell()
            self._file.truncate(end)
        if self._size < size:
            log.warning(f"{self._path} is shorter than at the last save; its lost rows stay lost.")

    def log(self, step: int, row: Mapping[str, float]) -> None:
        values = {name: value if math.isfinite(value) else None for name, value in row.items()}
        line = json.dumps({"step": step, **values}).encode() + b"\n"
        self._size += len(line)
        try:
            while line:
                line = line[self._file.write(line) :]
        except OSError as error:
            raise cannot_write(self._path, error) from None
        for follower in self.followers:
            follower.log(step, row)

    def sync(self) -> int:
        """Puts every row on the disk, and returns the size."""
        with writing(self._path):
            os.fsync(self._file.fileno())
        return self._size

    def close(self) -> None:
        self._file.close()
