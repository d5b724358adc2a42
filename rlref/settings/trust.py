"""Which code a saved file may name. See "What loading can run" in docs/runs.md.

Importing a module runs it. So a file gets a module imported only if rlref's presets use it, or if
this user has named it, and a function called only if this user has named that very function.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock
import platformdirs

from rlref.errors import RlrefError, refuse_if
from rlref.files import write_atomically
from rlref.plugins import import_user_module, is_import_path, split_import_path
from rlref.settings.env import FROM_PYTHON, EnvSettings
from rlref.settings.keys import Flat
from rlref.settings.kinds import agent_kinds

MAX_NAMES = 1000
MINARI = "minari:"
_CALLED = ("eval.baselines", "demos.source")
_KEYS = (
    *("agent.kind", "agent._target_", "agent.torso", "agent.optimizer"),
    *("env.id", "env.wrappers", "env.train_wrappers", *_CALLED),
)
_PRESETS = re.compile(r"(rlref|gymnasium|ale_py|minigrid|minatar|torch\.optim)(\.[a-z]\w*)*")
_REMEDY = "If you trust the file, add trust_code=true (in Python, trust_code=True)."
_unsaved: list[str] = []  # the list of this process, if the user's cannot be written


def names_a_function(source: object) -> bool:
    """As opposed to a path, an address or a dataset."""
    is_spelt_so = isinstance(source, str) and re.fullmatch(r"[\w.]+:\w+", source)
    return bool(is_spelt_so) and not str(source).startswith(MINARI)


def _file() -> Path:
    return platformdirs.user_state_path("rlref") / "named_code.txt"


def named() -> list[str]:
    """All that this user has named, as `module:name`, the latest last."""
    try:
        return _file().read_text("utf-8", errors="replace").split() + _unsaved
    except (OSError, RuntimeError):  # no list yet, or no home
        return list(_unsaved)


def remember(names: Iterable[str]) -> None:
    latest = list(dict.fromkeys(names))
    if not latest or named()[-len(latest) :] == latest:
        return
    try:
        _file().parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(_file().with_suffix(".lock"), timeout=5):
            kept = [name for name in dict.fromkeys(named()) if name not in latest] + latest
            write_atomically(_file(), "".join(f"{name}\n" for name in kept[-MAX_NAMES:]))
    except (OSError, RuntimeError, RlrefError):  # no home, a read-only one, or one with no locks
        _unsaved.extend(name for name in latest if name not in _unsaved)


def remember_choices(chosen: Flat) -> None:
    """Not a library's functions, such as gymnasium:make: a file would choose their arguments."""
    remember(
        f"{module}:{name}"
        for _, module, name in _code_in(chosen)
        if re.fullmatch(r"[\w.]+:\S*", f"{module}:{name}")
        and not _PRESETS.fullmatch(module)
        and module.partition(".")[0] not in sys.stdlib_module_names
    )


def require_trusted(saved: Flat, chosen: Flat) -> None:
    """Refuses saved settings that name code which this user has not. `chosen` ones replace them."""
    if chosen.get("trust_code") is True:
        return
    for key, module, name in _code_in({key: saved[key] for key in saved.keys() - chosen.keys()}):
        if f"{module}:{name}" in (names := named()):
            continue
        refuse_if(
            not _PRESETS.fullmatch(module) and not any(n.startswith(f"{module}:") for n in names),
            f"The saved {key} needs the module {module}, which you have never named, and importing "
            f"it runs its code. {_REMEDY}",
        )
        refuse_if(
            key in _CALLED or (key == "env.id" and not _is_env_class_or_id(module, name)),
            f"The saved {key} would call {module}:{name}, which you have never named. {_REMEDY}",
        )


def require_trusted_env(env: EnvSettings, has_factory: bool) -> None:
    saved = {f"env.{name}": value for name, value in vars(env).items()}
    require_trusted(saved, {"env.id": FROM_PYTHON} if has_factory else {})


def _code_in(flat: Flat) -> Iterator[tuple[str, str, str]]:
    """Each key that names code, with the module and the name in it."""
    for key in _KEYS:
        value = flat.get(key)
        for entry in value if isinstance(value, list | tuple) else [value]:
            path = str(entry.get("_target_")) if isinstance(entry, dict) else entry
            if key == "agent.kind":
                if isinstance(path, str) and path not in agent_kinds():
                    yield key, path, ""
            elif names_a_function(path) if key == "demos.source" else is_import_path(path):
                yield key, *split_import_path(str(path))


def _is_env_class_or_id(module: str, name: str) -> bool:
    """The other keys take only subclasses, but env.id may name anything that can be called."""
    from gymnasium import Env
    from gymnasium.vector import VectorEnv

    found = getattr(import_user_module(module, "env.id"), name, None)
    return found is None or (isinstance(found, type) and issubclass(found, Env | VectorEnv))
