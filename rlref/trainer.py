"""The only training loop."""

from collections.abc import Iterator
from time import perf_counter
from typing import Any

import numpy as np

from rlref.core import IDLE, Agent, EnvGroup, Extras, Logger, State, Storage, VectorEnv


class Trainer:
    def __init__(self, agent: Agent, envs: VectorEnv, storage: Storage, logger: Logger) -> None:
        self.agent = agent
        self.envs = envs
        self.storage = storage
        self.logger = logger
        self.step = 0
        self.seconds = dict.fromkeys(("acting", "envs", "storage", "learning"), 0.0)
        self._mark = 0.0
        self._sent: dict[int, tuple[np.ndarray, Extras]] = {}  # by group: the step under way

    def run(self, total_steps: int) -> Iterator[int]:
        """Trains, and yields the step at each safe point: where one may log, evaluate or save."""
        groups = list(enumerate(self.envs.groups))
        while self.step < total_steps:
            self._mark = perf_counter()
            if not self._sent:
                for index, group in groups:
                    self._act(index, group)
            self.step += self.envs.num_envs
            self._learn()  # replay has batches to offer while the emulators work
            acts_ahead = len(groups) > 1 and self.storage.allows_acting_ahead
            for index, group in groups:
                self._collect(index, group)
                if acts_ahead:  # while the other group still steps
                    self._act(index, group)
            self._learn()  # a rollout has one only once its last step is in
            yield self.step

    def _act(self, index: int, group: EnvGroup) -> None:
        obs = self.storage.view(group.obs, group.columns)
        action, _ = self._sent[index] = self.agent.act(obs, self.step)
        self._spent("acting")
        group.send(action)
        self._spent("envs")

    def _collect(self, index: int, group: EnvGroup) -> None:
        transition, episodes = group.recv()
        self._spent("envs")
        _, extras = self._sent.pop(index)
        if IDLE in transition.info:
            extras = {**extras, IDLE: transition.info[IDLE]}
        transition = self.agent.observe(transition)
        self.agent.track(transition)
        self.storage.add(transition, extras, group.columns)
        for env, score, length, numbers in episodes:
            row = {"episode/return": score, "episode/length": length, "episode/env": env}
            row |= {f"episode/{name}": value for name, value in numbers.items()}
            self.logger.log(self.step, row)
        self._spent("storage")

    def _learn(self) -> None:
        for batch in self.storage.due(self.step):
            self._spent("storage")
            self.agent.update(batch)
            self._spent("learning")

    def cut(self) -> None:
        """The envs have all started new episodes, though no transition says so."""
        self.storage.cut()
        self.agent.cut()

    def _spent(self, part: str) -> None:
        now = perf_counter()
        self.seconds[part] += now - self._mark
        self._mark = now

    def state_dict(self) -> State:
        state = {
            "step": self.step,
            "agent": self.agent.state_dict(),
            "storage": self.storage.state_dict(),
            "envs": self.envs.state_dict(),
        }
        if self._sent:  # the envs' own state is from before these actions
            actions, extras = zip(*(self._sent[i] for i in sorted(self._sent)), strict=True)
            state["sent"] = {
                "action": np.concatenate(actions),
                "extras": {name: np.concatenate([e[name] for e in extras]) for name in extras[0]},
            }
        return state

    def load_state_dict(self, state: State) -> None:
        self.step = state["step"]
        self.agent.load_state_dict(_read(state["agent"]))
        self.storage.load_state_dict(state["storage"])
        self.envs.load_state_dict(state["envs"])
        if (sent := state.get("sent")) and self.envs.not_restored is None:
            for index, group in enumerate(self.envs.groups):
                action = np.asarray(sent["action"])[group.columns]
                extras = {k: np.asarray(v)[group.columns] for k, v in sent["extras"].items()}
                self._sent[index] = action, extras
                group.send(action)


def _read(state: Any) -> Any:
    """With its saved arrays as real ones, for a subclass to keep. The learner reads its own."""
    if isinstance(state, dict):
        return {name: x if name == "learner" else _read(x) for name, x in state.items()}
    if isinstance(state, list):
        return [_read(item) for item in state]
    return np.asarray(state) if hasattr(state, "pieces") else state
