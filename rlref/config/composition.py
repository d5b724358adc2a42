"""Hydra, set up for rlref. It composes what the user chose; `resolve.py` fills in the rest."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, InstantiationException, OverrideParseException
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import RunMode
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlref.config.conf_files import YamlSource, read_yaml
from rlref.config.request import Request
from rlref.errors import RlrefError, missing_extra, refuse_if
from rlref.formats.keys import drop_removed
from rlref.overrides import GROUPS
from rlref.runs.folder import RunFolder
from rlref.runs.recipes import CONF
from rlref.settings.keys import Flat
from rlref.settings.parsing import all_keys, flatten, unflatten


class _SearchPath(SearchPathPlugin):
    path = ""  # empty while Hydra serves the caller's own app

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if self.path:
            search_path.append("rlref", self.path)


@contextmanager
def open_hydra(request: Request) -> Iterator[Callable[[list[str], RunMode], DictConfig]]:
    """Yields a function that composes overrides, and rewords Hydra's errors for the user.

    Not `@hydra.main`, which reads sys.argv, exits by itself and cannot be called twice.
    """
    store, state = ConfigStore.instance(), GlobalHydra.instance()
    outer, state.hydra, YamlSource.with_defaults = state.hydra, None, []
    try:
        for plugin in (YamlSource, _SearchPath):
            Plugins.instance().register(plugin)
        store.store("_unset_keys", unflatten(dict.fromkeys(all_keys(), MISSING)))
        if request.config_file:
            store.store("_user_config", _whole_config(request.config_file))
        _SearchPath.path = "yaml://" + "\n".join(map(str, [CONF, *request.config_dirs]))
        # Its own configs add nothing, but `initialize` would search the whole stack for its caller.
        hydra.initialize_config_module("hydra.conf", job_name="rlref", version_base="1.3")
        _SearchPath.path, name = "", "_user_config" if request.config_file else "config"
        yield partial(state.config_loader().load_configuration, name)
    except (HydraException, OmegaConfBaseException, RecursionError) as error:
        raise reworded(error) from None
    finally:
        state.hydra = outer


def _whole_config(file: Path) -> dict[str, Any]:
    """A user's whole config goes on top of ours, so it needs to say only what it changes."""
    content = read_yaml(file)[0]
    if RunFolder(file.parent).holds_run:  # perhaps one of an earlier release
        drop_removed(content)
    listed = content.pop("defaults", None) or []
    refuse_if(
        not isinstance(listed, list) or any(isinstance(e, dict) and len(e) != 1 for e in listed),
        f"{file}: `defaults` must be a list, with a dash before each entry.",
    )
    # `agent: ppo` at the top means what agent=ppo does.
    listed += [
        {group: content.pop(group)} for group in GROUPS if isinstance(content.get(group), str)
    ]
    added, chosen = [], {}
    for entry in listed:
        ((group, option),) = entry.items() if isinstance(entry, dict) else ((entry, None),)
        name = str(group).removeprefix("override ").lstrip("/")
        if name in GROUPS or name.startswith("hydra/") or str(group).startswith("override "):
            chosen[f"override {name}"] = "slurm" if option == "submitit_slurm" else option
        elif entry not in ("_self_", "config"):
            added.append(entry)
    overrides = [{group: option} for group, option in chosen.items()]
    return content | {"defaults": ["config", *added, *overrides, "_self_"]}


def reworded(error: BaseException) -> RlrefError:
    causes = [error]
    while cause := causes[-1].__cause__ or causes[-1].__context__:
        if isinstance(cause, RlrefError):
            return cause
        causes.append(cause)
    text = str(error) or str(error.__cause__)
    if any(isinstance(cause, RecursionError) for cause in causes):
        files = " or ".join(map(str, dict.fromkeys(YamlSource.with_defaults)))
        text = f"{files} includes itself through `defaults`." if files else "A value is too deep."
    elif isinstance(error, OverrideParseException):
        override = error.override.lstrip("+")[:200]
        text = f"Cannot read '{override}'. Put the value in quotes: \"key='value'\"."
    elif match := re.search(r"Ambiguous value for argument '\+*(.*)'", text):
        text = (
            f"{match[1]} lists several values. To sweep over them, add -m (and leave out --cfg "
            "job); for a list, use [a,b]."
        )
    elif match := re.search(r"not (?:find|load) 'hydra/launcher/(joblib|submitit_\w+)'", text):
        return missing_extra("This launcher", "joblib" if match[1] == "joblib" else "slurm")
    elif re.search(r"not (?:find|load) 'hydra/sweeper/optuna'", text):
        return missing_extra("hydra/sweeper=optuna", "optuna")
    elif match := re.search(r"Could not override '(hydra\.[\w.]+)'", text):
        text = f"Unknown setting {match[1]}. `--cfg hydra` lists Hydra's own."  # not "add a +"
    elif isinstance(error, InstantiationException):
        text = f"A Hydra plugin could not start: {type(causes[-1]).__name__}: {causes[-1]}"
    return RlrefError(" ".join(text.split("Config search path")[0].split()))


def compose(request: Request) -> DictConfig:
    with open_hydra(request) as load:
        is_sweep = request.multirun and request.show != "job"
        return load(request.overrides, RunMode.MULTIRUN if is_sweep else RunMode.RUN)


def asks_for_sweep(config: DictConfig) -> bool:
    """A file can say `hydra.mode: MULTIRUN` in place of -m."""
    return bool(config.hydra.mode == RunMode.MULTIRUN)


def chosen_settings(config: DictConfig) -> Flat:
    """What the user's choices set, with interpolations still in place."""
    tree: Any = OmegaConf.to_container(config)
    flat = flatten({name: value for name, value in tree.items() if name != "hydra"})
    # A heading with nothing beneath it, such as `eval:`, is null in YAML.
    headings = {key.rpartition(".")[0] for key in all_keys()}
    empty = {key for key in flat.keys() & headings if flat[key] is None}
    return {key: value for key, value in flat.items() if value != MISSING and key not in empty}
