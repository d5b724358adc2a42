"""Checkpoints: one .npz file each, which is a zip of arrays with a CRC-32 on every member.

Arrays go between the file and their place in memory in pieces, so there is never a second copy.
"""

import json
import logging
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from rlref.core import State
from rlref.errors import RlrefError
from rlref.files import PARTIAL_SUFFIX, atomic_file, cannot_write
from rlref.settings.formats import FORMAT, require_known_format

log = logging.getLogger(__name__)

CHUNK_BYTES = 4 << 20
_STATE_MEMBER = "state.json"
_ARRAY_TAG = "__array__"


class StoredArray:
    """An array in an open checkpoint."""

    def __init__(self, archive: zipfile.ZipFile, member: str) -> None:
        self._archive, self._member = archive, member
        with archive.open(member) as file:
            npy.read_magic(file)
            self.shape, _, self.dtype = npy.read_array_header_1_0(file)
            self._header_bytes = file.tell()
        if self.dtype.hasobject:
            raise ValueError(f"{member} holds Python objects")

    def read_into(self, out: np.ndarray) -> None:
        if (out.shape, out.dtype) != (self.shape, self.dtype):
            raise RlrefError(
                f"The checkpoint's {self._member} is {self.dtype}{list(self.shape)}, but this run "
                f"needs {out.dtype}{list(out.shape)}. Has the env or config.yaml been changed?"
            )
        assert out.flags.c_contiguous, "otherwise the pieces would be those of a copy"
        with self._archive.open(self._member) as file:
            file.read(self._header_bytes)
            for piece in _pieces(out):
                piece[:] = np.frombuffer(file.read(len(piece)), np.uint8)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        out = np.empty(self.shape, self.dtype)
        self.read_into(out)
        return out if dtype is None else out.astype(dtype)


def _pieces(array: np.ndarray) -> Iterator[np.ndarray]:
    raw = array.reshape(-1).view(np.uint8)
    return (raw[start : start + CHUNK_BYTES] for start in range(0, len(raw), CHUNK_BYTES))


def _write_arrays(archive: zipfile.ZipFile, node: Any, name: str) -> Any:
    """Writes the arrays below `node`, and returns it with their member names in their place."""
    if isinstance(node, Mapping):
        return {key: _write_arrays(archive, child, f"{name}/{key}") for key, child in node.items()}
    if not isinstance(node, np.ndarray):
        return node
    array, member = np.asarray(node, order="C"), f"{name}.npy"
    with archive.open(member, "w", force_zip64=True) as file:
        header = {
            "descr": npy.dtype_to_descr(array.dtype),
            "fortran_order": False,
            "shape": array.shape,
        }
        npy.write_array_header_1_0(file, header)
        for piece in _pieces(array):
            file.write(piece.data)
    return {_ARRAY_TAG: member}


class Checkpoints:
    def __init__(self, folder: Path, keep: int) -> None:
        self._folder, self._keep = folder, keep

    def files(self) -> list[Path]:
        """Oldest first."""
        return sorted(self._folder.glob("step-[0-9]*[0-9].npz"))

    def save(self, step: int, state: State, attachments: Mapping[str, bytes]) -> Path:
        path = self._folder / f"step-{step:012d}.npz"
        try:
            self._folder.mkdir(exist_ok=True)
        except OSError as error:
            raise cannot_write(self._folder, error) from None
        with atomic_file(path) as file, zipfile.ZipFile(file, "w") as archive:
            tree = {"format": FORMAT, "state": _write_arrays(archive, state, "state")}
            for name, content in {_STATE_MEMBER: json.dumps(tree).encode(), **attachments}.items():
                archive.writestr(name, content)
        for old in self.files()[: -self._keep]:
            with suppress(OSError):  # open in another program, say: the next save tries again
                old.unlink()
        return path

    @contextmanager
    def latest(self) -> Iterator[State | None]:
        """The state in the newest whole checkpoint; None if the run never saved."""
        for partial in self._folder.glob(f"*{PARTIAL_SUFFIX}"):
            log.warning(f"{partial} was half written when the run stopped. It is removed.")
            partial.unlink()
        damaged: list[Path] = []
        for path in reversed(self.files()):
            try:
                archive, state = _open_verified(path)
            except (RlrefError, MemoryError):
                raise
            except PermissionError:
                raise RlrefError(f"You may not read {path}. Mend its permissions.") from None
            except Exception as error:
                log.warning(f"{path} is damaged ({error}). Trying the checkpoint before it.")
                damaged.append(path)
                continue
            for bad in damaged:  # or pruning would count it as one of the good ones
                bad.replace(bad.with_suffix(".damaged"))
            with archive:
                yield state
            return
        if damaged:
            raise RlrefError(
                f"Every checkpoint in {self._folder} is damaged. Restore one from a copy, or start "
                f"a new run from its policy: init_from={self._folder.parent} and a new run_dir."
            )
        yield None


def _open_verified(path: Path) -> tuple[zipfile.ZipFile, State]:
    archive = zipfile.ZipFile(path)

    def revive(node: dict[str, Any]) -> Any:
        return StoredArray(archive, node[_ARRAY_TAG]) if _ARRAY_TAG in node else node

    try:
        if (member := archive.testzip()) is not None:
            raise ValueError(f"{member} does not match its checksum")
        text = archive.read(_STATE_MEMBER)
        require_known_format(path, json.loads(text))
        return archive, json.loads(text, object_hook=revive)["state"]
    except BaseException:
        archive.close()
        raise
