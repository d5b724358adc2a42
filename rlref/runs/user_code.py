"""Which of the user's code a run is made of. Its digests are `code` in run.json."""

import inspect
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from rlref.digests.code import Reading
from rlref.digests.files import PREFIX, digests_of
from rlref.digests.objects import is_own
from rlref.digests.sources import is_own_module
from rlref.errors import RlrefError
from rlref.plugins import import_object, is_import_path
from rlref.settings.env import EnvSettings
from rlref.settings.given import objects_in
from rlref.settings.identity import Digests, edited
from rlref.settings.kinds import agent_kinds
from rlref.settings.schema import Settings


class UserCode:
    """It imports the modules that the settings name, as the run is about to."""

    def __init__(
        self, settings: Settings, env_factory: Any = None, files: dict[str, str] | None = None
    ) -> None:
        # Read when torch loads. Its idle threads otherwise spin on the cores that the envs need.
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
        with chdir(os.getcwd()):
            roots = {"env": env_roots(settings.env, env_factory), "agent": _agent_roots(settings)}
        self._readings = {side: Reading(roots[side]) for side in roots}
        self._arguments = objects_in(settings.agent.kwargs)  # the envs get copies of theirs
        self.digests: Digests = {side: each.parts for side, each in self._readings.items()}
        self.files = dict(files or {})  # that its env has read, or the envs of the runs it has met

    def edits_since(self, saved: Digests) -> str:
        """What has changed, and in which files. Empty if nothing has."""
        of_env = saved.get("env", {})
        paths = [name.removeprefix(PREFIX) for name in of_env if name.startswith(PREFIX)]
        self.files |= digests_of(paths, Path(), known=self.files)
        edits = edited(of_env, self.files)
        for side, reading in self._readings.items():
            for name in edited(saved.get(side, {}), reading.parts):
                file = reading.files.get(name)
                edits.append(name.rpartition(":")[2] + (f" in {file}" if file else ""))
        edits = list(dict.fromkeys(edits))
        return ", ".join(edits[:5]) + (f" and {len(edits) - 5} more" if edits[5:] else "")

    @contextmanager
    def running(self) -> Iterator[None]:
        arguments = Reading({text: given.value for text, given in self._arguments.items()})
        with ExitStack() as stack:
            for reading in (*self._readings.values(), arguments):
                stack.enter_context(reading.disregarding_changes())
            yield


def env_roots(env: EnvSettings, factory: Any) -> dict[str, Any]:
    from rlref.envs.make import EnvMaker

    roots = {}
    if factory is not None:
        roots["env_factory"] = factory
        if env.spec is not None:  # it begins with the id that the factory made
            roots |= _registered(re.split(r"[( ]", env.spec)[0])
    elif env.game is None:
        with suppress(RlrefError):  # reported when the env is made
            roots |= _own("env.id", EnvMaker(env).source().constructor)
        module, _, name = str(env.id).rpartition(":")
        roots |= _registered(name, module)
    return roots | _wrappers("env.wrappers", env.wrappers)


def _wrappers(key: str, entries: tuple[Any, ...]) -> dict[str, Any]:
    roots: dict[str, Any] = {}
    for place, entry in enumerate(entries):
        path = entry.get("_target_") if isinstance(entry, dict) else entry
        roots |= _named(f"{key}[{place}]", path)
    return roots


def _registered(name: str, registrar: str = "") -> dict[str, Any]:
    """An id that is the user's, by its class or by the module that registers it."""
    from gymnasium import registry

    if (spec := registry.get(name)) is None:
        return {}
    entry = spec.entry_point or spec.vector_entry_point
    roots = _named(name, entry) if isinstance(entry, str) else _own(name, entry)
    if roots or (registrar in sys.modules and is_own_module(vars(sys.modules[registrar]))):
        registered = roots.get(name, entry), spec.kwargs, spec.max_episode_steps
        return {f"the registration of {name}": registered}
    return {}


def _agent_roots(settings: Settings) -> dict[str, Any]:
    """What changes how it learns, and not what a score means."""
    agent, roots = settings.agent, _wrappers("env.train_wrappers", settings.env.train_wrappers)
    names = ["_target_", "torso", "optimizer"]
    if agent.kind not in agent_kinds():
        roots["agent.kind"] = type(agent)
        names += ["agent_class", "network_class"]
    for name in names:
        roots |= _named(f"agent.{name}", getattr(agent, name))
    return roots


def _named(key: str, path: Any) -> dict[str, Any]:
    if is_import_path(path) and not path.startswith(("rlref.", "torch.", "gymnasium.")):
        with suppress(RlrefError):  # reported when it is made
            return _own(key, import_object(path, key))
    return {}


def _own(key: str, thing: Any) -> dict[str, Any]:
    """A run of libraries' code alone has no digests."""
    inmost = thing.func if isinstance(thing, partial) else inspect.unwrap(thing)
    return {key: thing} if is_own(inmost) else {}
