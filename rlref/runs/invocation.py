"""Commands to suggest, spelt the way that the user runs rlref."""

import os
import re
import shlex
import sys
from pathlib import Path

from rlref.overrides import uninterpolated


def path_argument(path: Path | str) -> str:
    """The path, spelt so that it cannot be taken for a flag, a home, a quotation or `null`."""
    text = str(path)
    return os.path.abspath(text) if re.match(r"[-~'\"]|null$|\w+\(", text) else text


def path_override(key: str, path: Path | str) -> str:
    """`key=path`, for `command_line` or Python. Only `checkpoint` is not read by Hydra."""
    text = path_argument(path)
    if key != "checkpoint":
        text = uninterpolated(text)
    return f"{key}={text}"


def path_hint(key: str, path: Path | str) -> str:
    """`key=path`, ready to paste into a shell."""
    return shlex.quote(path_override(key, path))


def command_line(command: str, *arguments: str) -> str:
    script, python = Path(sys.argv[0]), sys.orig_argv[0] if sys.orig_argv else "python"
    sibling = script.parent / f"{command}.py"
    if script.name == "train.py" and (script.parent / "rlref").is_dir() and sibling.is_file():
        return shlex.join([python, str(sibling), *arguments])
    if script.name == "__main__.py":
        return shlex.join([python, "-m", "rlref", command, *arguments])
    return shlex.join(["rlref", command, *arguments])
