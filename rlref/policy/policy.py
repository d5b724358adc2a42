"""A network with all that is needed to act in its env."""

from dataclasses import dataclass, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rlref.envs.lookup import EnvFactory
from rlref.envs.make import EnvMaker
from rlref.envs.masks import flat_mask
from rlref.envs.wrappers import Env
from rlref.errors import RlrefError, refuse_if
from rlref.files import require_writable, write_atomically
from rlref.networks.network import Network, build_network
from rlref.networks.weights import load_weights, weights_of
from rlref.paths import user_path
from rlref.settings.agent import AgentSettings
from rlref.spaces import Actions, Observations


@dataclass(eq=False, repr=False)
class Policy:
    network: Network
    agent: AgentSettings
    maker: EnvMaker
    observations: Observations
    actions: Actions
    max_episode_steps: int | None = None  # the run's cap for evaluation, if it set one

    def __post_init__(self) -> None:
        self.observation_space, self.action_space = self.observations.space, self.actions.space
        self.rng = np.random.default_rng()  # replace it to make sampled actions repeatable
        self._state: np.ndarray | None = None

    def copy(self, env_factory: EnvFactory | None = None) -> "Policy":
        """On the CPU, with the weights as they are now, and no recurrent state."""
        network = build_network(self.agent, self.observations, self.actions)
        load_weights(network, weights_of(self.network))
        maker = replace(self.maker, factory=env_factory or self.maker.factory)
        return replace(self, network=network, maker=maker)

    def save(self, path: str | PathLike[str]) -> Path:
        """Writes a policy file, for `load_policy`, `init_from` and the commands."""
        from rlref.policy.loading import policy_to_bytes  # it imports this module

        require_writable(file := user_path(fspath(path)))
        write_atomically(file, policy_to_bytes(self, step=0))
        return file

    def make_env(
        self, render_mode: str | None = None, env_factory: EnvFactory | None = None
    ) -> Env:
        """The env as in evaluation: wrapped as in training, with raw rewards and whole games."""
        maker = replace(self.maker, factory=env_factory or self.maker.factory)
        return maker.for_evaluation().make(render_mode)

    def reset(self, ended: Any = None) -> None:
        """Clears a recurrent policy's state; in a batch, in the rows where `ended` is true."""
        if ended is None:
            self._state = None
        elif self._state is not None:
            rows = np.atleast_1d(ended)
            refuse_if(
                rows.dtype != bool or rows.shape != self._state.shape[:1],
                f"policy.reset takes nothing, or {len(self._state)} truth values, one per row.",
            )
            self._state[rows] = 0

    def act(self, obs: Any, deterministic: bool = True, mask: Any = None) -> Any:
        """An action that is legal under `mask`; for a batch, as a vector env takes them."""
        packed, batched = self._pack(obs, mask)
        legal = self.observations.legal(packed)
        refuse_if(
            legal is not None and not self.actions.leaves_a_choice(legal).all(),
            "The mask leaves no legal action.",
        )
        rngs, state = [self.rng] * len(packed), self._state_for(packed)
        action, self._state = self.respond(packed, state, rngs, deterministic)
        rows = self.actions.decode(action)
        return self.actions.unpack(rows) if batched else self.actions.split(rows)[0]

    def value(self, obs: Any, mask: Any = None) -> Any:
        """V(obs), or the largest Q-value, in the units of the reward that was learnt from.

        A recurrent policy's state stays as it is, so ask before `act` takes this observation in.
        """
        packed, batched = self._pack(obs, mask)
        values = self.value_given(packed, self._state_for(packed))
        return values if batched else float(values[0])

    @torch.no_grad()
    def value_given(self, packed: np.ndarray, state: np.ndarray) -> np.ndarray:
        return self.network.value_given(self._tensor(packed), self._tensor(state)).cpu().numpy()

    def first_state(self, count: int) -> np.ndarray:
        return np.zeros((count, self.network.state_size), np.float32)

    def _state_for(self, packed: np.ndarray) -> np.ndarray:
        if self._state is None or not self.network.state_size:
            return self.first_state(len(packed))
        refuse_if(
            len(self._state) != len(packed),
            f"This recurrent policy is playing {len(self._state)} episode(s), and was given "
            f"{len(packed)} observation(s). Call policy.reset() before another batch.",
        )
        return self._state

    @torch.no_grad()
    def respond(
        self,
        packed: np.ndarray,
        state: np.ndarray,
        rngs: list[np.random.Generator],
        deterministic: bool,
        epsilon: float = 0.0,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Actions in the standard form, and the next state. Each row has its own generator."""
        tensors = self._tensor(packed), self._tensor(state)
        chosen, next_state = self.network.respond(*tensors, None if deterministic else rngs)
        action = chosen.cpu().numpy().reshape(len(packed), *self.actions.shape)
        epsilon = self.effective_epsilon(deterministic, epsilon)
        for row, rng in enumerate(rngs if epsilon else ()):
            if rng.random() < epsilon:
                legal = self.observations.legal(packed[row : row + 1])
                action[row] = self.actions.random(rng, 1, legal)[0]
        return action, next_state.cpu().numpy()

    def effective_epsilon(self, deterministic: bool, epsilon: float) -> float:
        return epsilon or (0.0 if deterministic else self.network.sampling_epsilon)

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.network.reward_scale.device)

    def _pack(self, obs: Any, mask: Any) -> tuple[np.ndarray, bool]:
        """The packed observations with their masks, and whether they came as a batch."""
        observations = self.observations
        refuse_if(
            mask is not None and not observations.mask_size,
            "This policy was trained without action masks, so it takes no mask.",
        )
        packed, batched = self._pack_observations(obs)
        if mask is not None:
            masks = [
                flat_mask(each, self.actions, "mask") for each in (mask if batched else [mask])
            ]
            refuse_if(len(masks) != len(packed), "A batch needs one mask for each observation.")
            observations.mask_in(packed)[...] = masks
        elif observations.takes_mask:
            raise RlrefError(
                "This policy was trained with action masks, and has learnt nothing of illegal "
                'actions. Pass mask=info["action_mask"], or mask=env.unwrapped.action_masks().'
            )
        return packed, batched

    def _pack_observations(self, obs: Any) -> tuple[np.ndarray, bool]:
        leaves = self.observations.leaves
        nested = isinstance(obs, list) and obs and leaves[0].path
        if nested and all(isinstance(single, dict | tuple) for single in obs):
            return np.concatenate([self._pack_observations(single)[0] for single in obs]), True
        try:
            parts = [np.asarray(leaf.pick(obs)) for leaf in leaves]
        except (KeyError, IndexError, TypeError, ValueError):
            parts = []
        shapes = [part.shape for part in parts if part.dtype.kind in "biuf"]
        wanted = [leaf.space.shape for leaf in leaves]
        batched, rows = shapes != wanted, shapes[0][:1] if shapes else ()
        if batched and shapes != [(*rows, *shape) for shape in wanted]:
            raise RlrefError(
                f"Expected one observation of {self.observation_space}, or a batch of them; got "
                f"{', '.join(map(str, shapes)) or type(obs).__name__}. policy.make_env() gives "
                "such observations, and its reset() returns (obs, info)."
            )
        with np.errstate(invalid="ignore", over="ignore"):
            packed = self.observations.pack(obs) if batched else self.observations.pack_each([obs])
        if not self.observations.pixels:
            if not np.isfinite(self.observations.seen(packed)).all():
                raise RlrefError("The observation holds NaN or infinity, so no action follows.")
        elif parts[0].dtype != np.uint8 and (self.observations.seen(packed) != parts[0]).any():
            raise RlrefError("Pixels must be whole numbers from 0 to 255; the policy scales them.")
        return packed, batched
