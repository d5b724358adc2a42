"""A run's envs in groups that step apart, so that one can step while the agent acts for another."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from rlref.core import EnvGroup, Episode, State, Transition
from rlref.envs.atari import why_not_native
from rlref.envs.make import EnvMaker
from rlref.envs.vector import Envs, make_simulator
from rlref.errors import refuse_if
from rlref.settings.schema import Settings

DEVICE_RESEED_STEPS = 50_000
"""A seeded Atari reset takes as long as 500 steps, and every emulator waits for it."""


class EnvGroups:
    """Its state is that of one `Envs`, so a checkpoint does not depend on the grouping."""

    def __init__(self, groups: list[Envs]) -> None:
        self._parts, first = groups, groups[0]
        self.groups: Sequence[EnvGroup] = groups
        self.num_envs = sum(group.num_envs for group in groups)
        self.columns = slice(0, self.num_envs)
        self.observations, self.actions = first.observations, first.actions
        self.simulator = first.simulator
        self.not_restored: str | None = None

    def start(self) -> None:
        for group in self._parts:
            group.start()

    def step_as_one(self) -> None:
        """For an agent that must see all the envs at once."""
        self.groups = [self]

    @property
    def obs(self) -> np.ndarray:
        return np.concatenate([part.obs for part in self._parts])

    def send(self, action: np.ndarray) -> None:
        for part in self._parts:
            part.send(action[part.columns])

    def recv(self) -> tuple[Transition, list[Episode]]:
        transitions, episodes = zip(*(part.recv() for part in self._parts), strict=True)
        *arrays, infos = zip(*transitions, strict=True)
        info = {name: np.concatenate([each[name] for each in infos]) for name in infos[0]}
        joined = Transition._make([*map(np.concatenate, arrays), info])
        return joined, [episode for ended in episodes for episode in ended]

    def state_dict(self) -> State:
        return _joined([group.state_dict() for group in self._parts])

    def load_state_dict(self, state: State) -> None:
        for group in self._parts:
            group.load_state_dict(_part(state, group.columns))
        self.not_restored = next((g.not_restored for g in self._parts if g.not_restored), None)
        if self.not_restored:  # the storage cuts every episode, so every env starts anew
            self.start()


# In a state, a list has an item per env, an array has a column per env, and the rest is shared.


def _joined(parts: list[Any]) -> Any:
    if isinstance(parts[0], dict):
        return {name: _joined([part[name] for part in parts]) for name in parts[0]}
    if isinstance(parts[0], list):
        return [item for part in parts for item in part]
    return np.concatenate(parts, axis=1) if hasattr(parts[0], "shape") else parts[0]


def _part(whole: Any, columns: slice) -> Any:
    if isinstance(whole, dict):
        return {name: _part(value, columns) for name, value in whole.items()}
    if isinstance(whole, list):
        return whole[columns]
    return np.asarray(whole)[:, columns] if hasattr(whole, "shape") else whole


def make_envs(maker: EnvMaker, run: Settings, cleanup: ExitStack) -> Envs | EnvGroups:
    """Two groups pay where the emulators have threads of their own and would wait for a GPU."""
    env, storage = run.env, run.storage
    device_loop = storage.on_device is True or run.device.startswith("cuda")
    threaded = bool(env.native) and why_not_native(env) is None
    halves = device_loop and threaded and storage.waits_for_learning and env.num_envs % 2 == 0
    size, groups = env.num_envs // 2 if halves else env.num_envs, []
    reseed_steps = DEVICE_RESEED_STEPS if device_loop and threaded else None
    for first_env in range(0, env.num_envs, size):
        simulator = make_simulator(maker, size, int(run.threads))
        cleanup.callback(simulator.close)
        refuse_if(
            simulator.num_envs != size,
            f"The vector env has {simulator.num_envs} envs, and this run has env.num_envs={size}.",
        )
        groups.append(Envs(simulator, env, run.seed, first_env, reseed_steps))
    return EnvGroups(groups) if halves else groups[0]
