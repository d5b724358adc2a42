"""A user's own `gymnasium.vector.VectorEnv` as a simulator, in any autoreset mode."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv

from rlref.core import IDLE
from rlref.envs import masks, scores
from rlref.envs.contract import STEP_FORM, BrokenContract, check_reset
from rlref.envs.infos import SUCCESS, not_a_number
from rlref.envs.outcome import UNSEEDED, Outcome
from rlref.envs.wrappers import Info, kept_keys
from rlref.errors import refuse_if
from rlref.settings.schema import EnvSettings
from rlref.spaces import Actions, Observations, image_layout, is_pixels


def is_envpool(vector: Any) -> bool:
    return any(kind.__module__.startswith("envpool") for kind in type(vector.unwrapped).__mro__)


def _column(info: Mapping[str, Any], key: str, count: int) -> np.ndarray:
    """A vector info's numbers under this key, with NaN for the envs that gave none."""
    if key not in info:
        return np.full(count, np.nan)
    try:
        values = np.asarray(info[key], np.float64).reshape(count)
    except (TypeError, ValueError):
        if key != SUCCESS:
            raise not_a_number(key, info[key]) from None
        return np.full(count, np.nan)
    return np.where(info.get(f"_{key}", True), values, np.nan)


class Batched:
    """A seeded `reset` restarts every env. An unseeded one shows the start that an ended env has.

    Under next-step autoreset it has none yet, so it shows its last state again and idles a step.
    """

    def __init__(self, vector: VectorEnv, settings: EnvSettings) -> None:
        self.vector, self.num_envs, self._keys = vector, vector.num_envs, settings.info_keys
        mode = getattr(vector.unwrapped, "autoreset_mode", vector.metadata.get("autoreset_mode"))
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self._is_pool, self._meter = is_envpool(vector), scores.insert_vector_meter(vector)
        self.actions = Actions(vector.single_action_space)
        space = kept_keys(vector.single_observation_space, settings.obs_keys)
        pixels = settings.suite != "vector" and is_pixels(space)
        self._layout = image_layout(space) if pixels else "chw"
        if pixels:
            space = Box(0, 255, self._planes(np.empty((1, *space.shape))).shape[1:], np.uint8)
        self._masks = masks.MaskReader(vector) if settings.action_mask is True else None
        mask_size = self.actions.options if self._masks else 0
        self.observations = Observations(space, int(pixels), mask_size)
        by_method = self._masks and self._masks.source == masks.BY_METHOD
        refuse_if(
            by_method and self._mode == AutoresetMode.SAME_STEP,
            "Under same-step autoreset, action_masks() cannot tell the mask of a truncated "
            "episode's last state. Put the mask in info or the observation, or use another mode.",
        )
        self._idle, self._nobody = np.zeros(self.num_envs, bool), np.zeros(self.num_envs, bool)
        self._shown = self._action = np.empty(0)  # each env's newest observation

    def _planes(self, obs: Any) -> Any:
        if self._layout == "chw":
            return obs
        return np.asarray(obs)[:, None] if self._layout == "hw" else np.moveaxis(obs, 3, 1)

    def _pack(self, obs: Any, info: Info, live: np.ndarray) -> np.ndarray:
        """Only the masks of the `live` envs count."""
        legal = self._masks and self._masks.of_each(self._masks.given(obs, info), live)
        try:
            packed = self.observations.pack(self._planes(obs), legal)
        except (KeyError, IndexError, TypeError, ValueError):
            packed = np.empty(0)
        if packed.shape != (self.num_envs, *self.observations.shape):
            raise BrokenContract(
                f"The observations are not {self.num_envs} of {self.observations.space}, as NumPy "
                "arrays. Make single_observation_space describe what reset and step return."
            )
        return packed

    def reset(self, envs: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        everyone = ~self._nobody
        if (seed := int(seeds[0])) != UNSEEDED:
            # envpool has the seed that it was made with.
            check_reset(start := self.vector.reset(seed=None if self._is_pool else seed))
            self._shown, self._idle = self._pack(*start, everyone), self._nobody
        elif self._mode == AutoresetMode.DISABLED:
            ended = np.isin(np.arange(self.num_envs), envs)
            check_reset(start := self.vector.reset(options={"reset_mask": ended.copy()}))
            return self._pack(*start, ended)[envs]
        return self._shown[envs]

    def send(self, env_action: np.ndarray) -> None:
        self._action = env_action

    def _step(self) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]:
        step: Any = self.vector.step(self._action)
        if len(step) != 5 or any(np.shape(part) != (self.num_envs,) for part in step[1:4]):
            raise BrokenContract(
                f"A vector env's {STEP_FORM}, with {self.num_envs} of each reward and flag."
            )
        obs, reward, terminated, truncated, info = step
        flags = np.array(terminated, bool), np.array(truncated, bool)
        return obs, np.array(reward, np.float64), *flags, info

    def recv(self) -> Outcome:
        obs, reward, terminated, truncated, info = self._step()
        ended, before, idle = terminated | truncated, self._shown, self._idle
        restarted = self._mode == AutoresetMode.SAME_STEP
        self._shown = successor = self._pack(obs, info, ~terminated | restarted)
        final_info = info
        if restarted and ended.any():
            final_info = info.get("final_info", {})
            successor = self._with_final_states(info, ended, ~terminated)

        def column(key: str) -> np.ndarray:
            last, now = (_column(each, key, self.num_envs) for each in (final_info, info))
            return np.where(idle, np.nan, np.where(ended, last, now))

        numbers = {key: column(key) for key in self._keys}
        numbers |= {f"{key}_sum": np.where(x == x, x, 0) for key, x in numbers.items()}
        if SUCCESS in info or SUCCESS in final_info:
            numbers[SUCCESS] = column(SUCCESS)
        raw_reward, continues = self._meter.reward if self._meter else None, idle
        if self._is_pool and {"reward", "terminated"} <= info.keys():  # Atari, with its options
            raw_reward, continues = info["reward"], idle | (terminated & (info["terminated"] == 0))
        if self._mode == AutoresetMode.NEXT_STEP:
            numbers[IDLE], self._idle = idle, ended & ~idle
            if idle.any():
                successor = successor.copy()
                successor[idle], reward[idle] = before[idle], 0
                terminated, truncated = terminated | idle, truncated & ~idle
        reported = scores.reported_scores(final_info, ended)
        flags = terminated, truncated, self._nobody
        return Outcome(successor, reward, *flags, reported, numbers, raw_reward, continues)

    def _with_final_states(self, info: Info, ended: np.ndarray, live: np.ndarray) -> np.ndarray:
        if "final_obs" not in info:
            raise BrokenContract(
                "The vector env says that it resets in the same step, but its info has no "
                "'final_obs'. Give it that, or correct metadata['autoreset_mode']."
            )
        final, final_info, rows = info["final_obs"], info.get("final_info", {}), ended.nonzero()[0]
        if isinstance(final, Mapping):  # batched as the observations are
            packed = self._pack(final, final_info, ended & live)[rows]
        else:
            legal: Any = True
            if self._masks and self.observations.takes_mask:
                given = self._masks.given(None, final_info)
                if self._masks.source == masks.IN_OBS:
                    given = [self._masks.given(state, {}) for state in final]
                legal = self._masks.of_each(given, ended & live)[rows]
            packed = self.observations.pack_each(self._planes([final[row] for row in rows]), legal)
        successor = self._shown.copy()
        successor[rows] = packed
        return successor

    def close(self) -> None:
        self.vector.close()
