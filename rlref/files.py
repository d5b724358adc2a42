"""Reading text, and writing so that a kill or a power cut leaves the old file or the new one."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from rlref.errors import RlrefError, system_remedy

_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
PARTIAL_SUFFIX = ".partial"


def cannot_write(path: Path | str, error: OSError) -> RlrefError:
    return RlrefError(
        f"Cannot write {path}: {error.strerror or error}. {system_remedy(error)} "
        "Files saved earlier are untouched."
    )


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise cannot_write(path, error) from None


@contextmanager
def atomic_path(path: Path, partial: Path) -> Iterator[None]:
    """What the block writes to `partial` takes the place of `path`, if the block succeeds."""
    try:
        with writing(path):
            yield
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.replace(path)
        _sync_folder(path.parent)
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Yields a file that takes the place of `path` once it is whole and on the disk."""
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    with atomic_path(path, partial), partial.open("wb") as file:
        yield file


def write_atomically(path: Path, content: bytes | str) -> None:
    with atomic_file(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def _sync_folder(folder: Path) -> None:
    # Makes the rename durable. Windows and some network file systems cannot, and need not.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def require_writable(path: Path) -> None:
    """Makes the file's folder, and fails now and not after the work if it cannot be written."""
    with writing(path):
        if path.is_dir():
            raise IsADirectoryError("it is a folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()


def read_text(path: Path) -> str:
    """In the first encoding that fits: settings and tables have too little prose for a guess."""
    from charset_normalizer import from_path

    readings = from_path(path, threshold=float("inf"), cp_isolation=_ENCODINGS)
    first = min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding), default="")
    return str(first).rstrip("\x1a")
