"""Paths as users type them."""

import errno
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from rlref.errors import RlrefError, refuse_if

MAX_NAME_BYTES = 255


def user_path(typed: str | Path) -> Path:
    """Expands `~`, and refuses a path that no file can have."""
    shown = str(typed) if len(str(typed)) <= 80 else f"{str(typed)[:77]}..."
    try:
        path = Path(typed).expanduser()
        too_long = any(len(os.fsencode(part)) > MAX_NAME_BYTES for part in path.parts)
        path.lstat()
    except RuntimeError:
        raise RlrefError(f"{shown} starts at the home of a user who does not exist.") from None
    except ValueError:
        raise RlrefError(f"{shown!r} has a character that no path can hold.") from None
    except OSError as error:
        too_long |= error.errno == errno.ENAMETOOLONG
    refuse_if(too_long, f"{shown} is too long for a path: a name takes {MAX_NAME_BYTES} bytes.")
    return path


def split_arguments(arguments: Sequence[str] | str) -> list[str]:
    """Splits text as a shell would, except that a backslash on Windows is part of a path."""
    if not isinstance(arguments, str):
        return [str(argument) for argument in arguments]
    lexer = shlex.shlex(arguments, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    lexer.escape = "" if os.sep == "\\" else "\\"
    try:
        return list(lexer)
    except ValueError as error:
        raise RlrefError(f"{error} in {arguments!r}. Fix that, or pass a list.") from None
