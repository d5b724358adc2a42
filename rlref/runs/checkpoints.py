"""Checkpoints: one .npz file each, which is a zip of arrays with a CRC-32 on every member.

Arrays go between the file and their place in memory in pieces, so there is never a second copy.
"""

import json
import logging
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from numpy.lib import format as npy

from rlref.core import PIECE_BYTES, State, pieces_of, rows_per_piece
from rlref.errors import RlrefError
from rlref.files import PARTIAL_SUFFIX, atomic_file, cannot_write
from rlref.formats.upgrade import FORMAT, format_of, upgrade_checkpoint
from rlref.policy.loading import read_policy_file
from rlref.runs.invocation import path_hint

log = logging.getLogger(__name__)

_STATE_MEMBER = "state.json"
_ARRAY_TAG, _TENSOR_TAG, _ITEMS_TAG = "__array__", "__tensor__", "__items__"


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

    def pieces(self, start: int, stop: int) -> Iterator[np.ndarray]:
        step = rows_per_piece(self)
        with self._archive.open(self._member) as file:
            file.read(self._header_bytes)
            for first in range(0, stop, step):  # a zip's member is read from its start
                piece = np.empty((min(step, stop - first), *self.shape[1:]), self.dtype)
                _fill(piece, file)
                if first + step > start:
                    yield piece[max(0, start - first) :]

    def read_into(self, out: np.ndarray) -> None:
        if (out.shape, out.dtype) != (self.shape, self.dtype):
            raise RlrefError(
                f"The checkpoint's {self._member} is {self.dtype}{list(self.shape)}, but this run "
                f"needs {out.dtype}{list(out.shape)}. Has the env or config.yaml been changed?"
            )
        assert out.flags.c_contiguous, "otherwise the pieces would be those of a copy"
        with self._archive.open(self._member) as file:
            file.read(self._header_bytes)
            _fill(out, file)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        out = np.empty(self.shape, self.dtype)
        self.read_into(out)
        return out if dtype is None else out.astype(dtype)


def _bytes_of(array: np.ndarray) -> Iterator[np.ndarray]:
    raw = array.reshape(-1).view(np.uint8)
    return (raw[start : start + PIECE_BYTES] for start in range(0, len(raw), PIECE_BYTES))


def _fill(out: np.ndarray, file: IO[bytes]) -> None:
    for piece in _bytes_of(out):
        piece[:] = np.frombuffer(file.read(len(piece)), np.uint8)


def _encode(node: Any, name: str, write: Callable[[str, Any], None]) -> Any:
    """Writes the arrays below `node`, and returns it as JSON with their names in their place."""
    if isinstance(node, Mapping):
        children = {key: _encode(child, f"{name}/{key}", write) for key, child in node.items()}
        if all(isinstance(key, str) for key in node):
            return children
        return {_ITEMS_TAG: [[_encode(key, name, write), x] for key, x in children.items()]}
    if isinstance(node, list | tuple):
        return [_encode(child, f"{name}/{index}", write) for index, child in enumerate(node)]
    if isinstance(node, torch.Tensor):
        tensor = node.detach().cpu()
        array = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
        return _encode(array, name, write) | {_TENSOR_TAG: str(tensor.dtype).removeprefix("torch.")}
    if isinstance(node, np.generic):
        return node.item()
    if hasattr(node, "pieces") or (isinstance(node, np.ndarray) and not node.dtype.hasobject):
        write(f"{name}.npy", node)
        return {_ARRAY_TAG: f"{name}.npy"}
    if node is None or isinstance(node, str | int | float):
        return node
    raise RlrefError(
        f"{name} is a {type(node).__name__}, which a checkpoint cannot hold. It takes dicts, "
        "lists, numbers, text, arrays and tensors."
    )


def require_savable(state: State, name: str) -> None:
    _encode(state, name, lambda member, array: None)


def _write_array(archive: zipfile.ZipFile, member: str, array: Any) -> None:
    with archive.open(member, "w", force_zip64=True) as file:
        descr = npy.dtype_to_descr(array.dtype)
        npy.write_array_header_1_0(
            file, {"descr": descr, "fortran_order": False, "shape": array.shape}
        )
        for rows in pieces_of(array, 0, array.shape[0]) if array.shape else [array]:
            for piece in _bytes_of(np.asarray(rows, order="C")):
                file.write(piece.data)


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
            tree = {
                "format": FORMAT,
                "state": _encode(state, "state", partial(_write_array, archive)),
            }
            for name, content in {_STATE_MEMBER: json.dumps(tree).encode(), **attachments}.items():
                archive.writestr(name, content)
        for old in self.files()[: -self._keep]:
            with suppress(OSError):  # open in another program, say: the next save tries again
                old.unlink()
        return path

    @contextmanager
    def latest(self) -> Iterator[State | None]:
        """The state in the newest whole checkpoint; None if the run never saved."""
        for unfinished in self._folder.glob(f"*{PARTIAL_SUFFIX}"):
            log.warning(f"{unfinished} was half written when the run stopped. It is removed.")
            unfinished.unlink()
        damaged: list[Path] = []
        for path in reversed(self.files()):
            try:
                archive, state = _open_verified(path)
            except (RlrefError, MemoryError):
                raise
            except PermissionError:
                raise RlrefError(f"You may not read {path}. Fix its permissions.") from None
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
                f"a new run from its policy: {path_hint('init_from', self._folder.parent)} and a "
                "new run_dir."
            )
        yield None


def _open_verified(path: Path) -> tuple[zipfile.ZipFile, State]:
    archive = zipfile.ZipFile(path)

    def revive(node: dict[str, Any]) -> Any:
        if _ARRAY_TAG not in node:
            return dict(node[_ITEMS_TAG]) if _ITEMS_TAG in node else node
        array = StoredArray(archive, node[_ARRAY_TAG])
        if _TENSOR_TAG in node:
            return torch.from_numpy(np.asarray(array)).to(getattr(torch, node[_TENSOR_TAG]))
        return array

    try:
        if (member := archive.testzip()) is not None:
            raise ValueError(f"{member} does not match its checksum")
        text = archive.read(_STATE_MEMBER)
        number = format_of(json.loads(text), path)
        state = json.loads(text, object_hook=revive)["state"]
        if number < FORMAT:
            upgrade_checkpoint(state, number, read_policy_file(path)[0]["action_space"])
        return archive, state
    except BaseException:
        archive.close()
        raise
