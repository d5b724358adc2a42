"""Hydra, set up for rlref. It composes what the user chose; `resolve.py` fills in the rest."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.hydra import Hydra
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, OverrideParseException
from hydra.types import RunMode
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlref.app.conf_files import CONF, GROUPS, UserConfigSource, read_builtin
from rlref.app.request import Request
from rlref.errors import RlrefError
from rlref.settings.parsing import Flat, all_keys, flatten, unflatten


@contextmanager
def open_hydra(request: Request) -> Iterator[tuple[Hydra, str]]:
    """Yields Hydra and the primary config's name, and words Hydra's errors for the user.

    Not `@hydra.main`, which reads sys.argv, exits by itself and cannot be called twice.
    """
    version.setbase("1.3")
    store = ConfigStore.instance()
    store.store("_unset_keys", unflatten(dict.fromkeys(all_keys(), MISSING)))
    for name, content in request.env_options.items():
        store.store(name, content, group="env")
    search_path = create_config_search_path(str(CONF))
    SourcesRegistry.instance().register(UserConfigSource)
    for folder in request.config_dirs:
        path = f"{UserConfigSource.scheme()}://{folder}"
        search_path.prepend("user", path, anchor=SearchPathQuery(provider="schema"))
    outer = GlobalHydra.instance().hydra  # the caller's own Hydra app, if any
    GlobalHydra.instance().clear()
    try:
        hydra = Hydra.create_main_hydra2("rlref", search_path)
        yield hydra, _primary(request)
    except (HydraException, OmegaConfBaseException) as error:
        raise _reworded(error) from None
    finally:
        GlobalHydra.instance().hydra = outer


def _primary(request: Request) -> str:
    """A user's whole config goes on top of ours, so it needs to say only what it changes."""
    file = Path(request.config_name)
    if not file.is_absolute():
        return request.config_name
    source = UserConfigSource("user", str(file.parent))
    theirs: Any = OmegaConf.to_container(source.load_config(file.name).config)
    ours = read_builtin("config") or {}
    defaults, added = ours["defaults"][:-1], []
    for entry in theirs.pop("defaults", None) or []:
        ((group, option),) = entry.items() if isinstance(entry, dict) else ((entry, None),)
        name = group.removeprefix("override ").lstrip("/")
        if name in GROUPS:
            defaults[defaults.index({name: None})] = {name: option}
        elif entry not in ("_self_", "config"):
            added.append(entry)
    for group in GROUPS:  # `agent: ppo` at the top means what agent=ppo does
        if isinstance(theirs.get(group), str) and {group: None} in defaults:
            defaults[defaults.index({group: None})] = {group: theirs.pop(group)}
    entries = sorted([*defaults, *added, "_self_"], key=lambda entry: "'override " in str(entry))
    content = OmegaConf.merge(ours, theirs, {"defaults": entries})
    ConfigStore.instance().store("_user_config", content)
    return "_user_config"


def _reworded(error: BaseException) -> RlrefError:
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, RlrefError):
            return cause
        cause = cause.__cause__ or cause.__context__
    text = str(error) or str(error.__cause__)
    if isinstance(error, OverrideParseException):
        word = error.override.lstrip("+")
        return RlrefError(f"Cannot read '{word}'. Put the value in quotes: \"key='value'\".")
    if match := re.search(r"Ambiguous value for argument '\+*(.*)'", text):
        return RlrefError(
            f"{match[1]} lists several values. To sweep over them, add -m; for a list, use [a,b]."
        )
    return RlrefError(" ".join(text.split("Config search path")[0].split()))


def compose(request: Request) -> DictConfig:
    with open_hydra(request) as (hydra, primary):
        return hydra.compose_config(primary, request.overrides, RunMode.RUN)


def chosen_settings(config: DictConfig) -> Flat:
    """What the user's choices set, with interpolations still in place."""
    tree: Any = OmegaConf.to_container(config)
    tree.pop("hydra", None)
    return {key: value for key, value in flatten(tree).items() if value != MISSING}
