"""Importing the user's own code by name."""

import importlib
import os
import sys
from contextlib import chdir
from pathlib import Path
from types import ModuleType
from typing import Any

from rlref.errors import RlrefError, did_you_mean

_FOLDERS: dict[str, str] = {}
"""The working folder that a module moved to while it was imported. The move is undone."""


def is_import_path(value: object) -> bool:
    return isinstance(value, str) and ("." in value or ":" in value)


def split_import_path(path: str) -> tuple[str, str]:
    """The two parts of `module:name` or `module.name`."""
    module, _, name = path.rpartition(":" if ":" in path else ".")
    return module, name


def import_user_module(name: str, key: str) -> ModuleType:
    """Looks in the current folder too, which an installed command leaves off the path."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    importlib.invalidate_caches()
    if not all(part.isidentifier() for part in name.split(".")) or name.endswith(".py"):
        raise RlrefError(
            f"{key}: '{name}' is not a module name. Write my_module or my_package.my_module, "
            "without slashes or .py, and run from the folder that holds it."
        )
    top = name.partition(".")[0]
    if top in {*sys.stdlib_module_names, "test"} and Path(f"{top}.py").is_file():
        raise RlrefError(
            f"{key}: {top}.py has the name of one of Python's own modules, which is found first. "
            f"Rename it, say to my_{top}.py."
        )
    try:
        with chdir(home := os.getcwd()):
            module = importlib.import_module(name)
            if os.getcwd() != home:
                _FOLDERS[name] = os.getcwd()
        return module
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # the module exists, and an import inside it failed
        raise RlrefError(
            f"{key}: there is no module '{name}'. Run from the folder that holds it "
            f"(this is {os.getcwd()}), or install it."
        ) from None


def folder_on_import(path: str | None) -> str | None:
    """Where the module of `module:name` expects to work, if it chose a folder."""
    return _FOLDERS.get(split_import_path(path)[0]) if path else None


def import_object(path: str, key: str) -> Any:
    module_name, name = split_import_path(path)
    if not module_name:
        raise RlrefError(f"{key}={path} must be an import path, such as my_module:MyClass.")
    module = import_user_module(module_name, key)
    if not hasattr(module, name):
        raise RlrefError(f"{key}: {module_name} has no '{name}'.{did_you_mean(name, dir(module))}")
    return getattr(module, name)


def import_subclass(path: str, base: type, key: str) -> type:
    found = import_object(path, key)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise RlrefError(f"{key}={path} must name a subclass of {base.__module__}.{base.__name__}.")
    return found
