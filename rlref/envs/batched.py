"""A user's own `gymnasium.vector.VectorEnv` as a simulator, in any autoreset mode."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from rlref.core import IDLE
from rlref.envs import contract, masks, scores
from rlref.envs.autoreset import DECLARE_IT, autoreset_mode
from rlref.envs.contract import BrokenContract, check_reset
from rlref.envs.foreign import FINAL_INFO, FINAL_OBS, is_envpool
from rlref.envs.infos import SUCCESS, not_a_number
from rlref.envs.lasting import Lasting, as_text, from_text, has_state_dict
from rlref.envs.outcome import UNSEEDED, Outcome
from rlref.envs.wrappers import Info, kept_keys
from rlref.errors import refuse_if
from rlref.settings.env import EnvSettings
from rlref.spaces import Actions, Observations, image_layout, is_pixels
from rlref.spaces.cameras import CameraObservations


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
        self._spaces, self._guards_mask = contract.spaces_of(vector), settings.mask_guard
        self._lasting, self.saves_itself = Lasting(vector), has_state_dict(vector)
        self._is_pool, self._meter = is_envpool(vector), scores.insert_vector_meter(vector)
        self.actions = Actions(vector.single_action_space)
        space = kept_keys(vector.single_observation_space, settings.obs_keys)
        pixels = settings.suite not in ("vector", "cameras") and is_pixels(space)
        self._layout = image_layout(space) if pixels else "chw"
        if pixels:
            space = Box(0, 255, self._planes(np.empty((1, *space.shape))).shape[1:], np.uint8)
        self._masks = masks.MaskReader(vector) if settings.action_mask is True else None
        mask_size = self.actions.options if self._masks else 0
        self.observations = Observations(space, int(pixels), mask_size)
        if settings.suite == "cameras":
            self.observations = CameraObservations(space, mask_size, None, False, 1)
        self._mode = autoreset_mode(vector, self.observations, self._pack)
        by_method = self._masks and self._masks.source == masks.BY_METHOD
        refuse_if(
            by_method and self._mode == AutoresetMode.SAME_STEP,
            "Under same-step autoreset, action_masks() cannot tell the mask of a truncated "
            "episode's last state. Put the mask in info or the observation, or use another mode.",
        )
        self._idle, self._nobody = np.zeros(self.num_envs, bool), np.zeros(self.num_envs, bool)
        self.shown = self._action = np.empty(0)  # each env's newest observation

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
            check_reset(start := self.vector.reset(seed=seed))
            self._check_spaces()
            if self.saves_itself:
                self._lasting.begin()
            self.shown, self._idle = self._pack(*start, everyone), self._nobody
        elif self._mode == AutoresetMode.DISABLED:
            ended = np.isin(np.arange(self.num_envs), envs)
            check_reset(start := self.vector.reset(options={"reset_mask": ended.copy()}))
            self.shown = self.shown.copy()
            self.shown[envs] = self._pack(*start, ended)[envs]
        return self.shown[envs]

    def _check_spaces(self) -> None:
        contract.check_same_spaces(self._spaces, contract.spaces_of(self.vector))
        if isinstance(base := self.vector.unwrapped, SyncVectorEnv | AsyncVectorEnv):
            for env, space in enumerate(base.get_attr("action_space")):  # it read them too early
                contract.check_same_spaces((None, base.single_action_space), (None, space), env)

    def carried(self, env: int) -> str | None:
        """The whole state of all the envs, at any step."""
        return json.dumps([self._lasting.save(), as_text((self.shown, self._idle))])

    def carry(self, env: int, text: str | None) -> None:
        state, shown = json.loads(text) if text else (None, None)
        self._lasting.load(state)
        if shown:
            self.shown, self._idle = from_text(shown)

    def send(self, env_action: np.ndarray) -> None:
        self._action = self.actions.unpack(env_action)

    def recv(self) -> Outcome:
        obs, reward, terminated, truncated, info = self.vector.step(self._action)
        ended, before, idle = terminated | truncated, self.shown, self._idle
        restarted = self._mode == AutoresetMode.SAME_STEP
        self.shown = successor = self._pack(obs, info, ~terminated | restarted)
        final_info = info
        if self._guards_mask:
            contract.check_no_mask(info)
        if restarted and ended.any():
            final_info = info.get(FINAL_INFO, {} if FINAL_OBS in info else info)
            successor = self._with_final_states(info, ended, ~terminated)
        elif FINAL_OBS in info and ended.any() and not self._is_as_shown(info, ended):
            raise BrokenContract(
                f"The vector env restarts in the step that ends an episode, as its {FINAL_OBS} "
                f"shows, but declares {self._mode.name}. {DECLARE_IT}"
            )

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

    def _is_as_shown(self, info: Info, ended: np.ndarray) -> bool:
        last, shown = self._with_final_states(info, ended, self._nobody), self.shown
        return np.array_equal(self.observations.seen(last), self.observations.seen(shown))

    def _with_final_states(self, info: Info, ended: np.ndarray, live: np.ndarray) -> np.ndarray:
        final: Any = info.get(FINAL_OBS)
        final_info = info.get(FINAL_INFO, {})
        known = ended & (final is not None)
        if getattr(final, "dtype", None) == np.dtype(object) and np.ndim(final) == 1:
            known &= [state is not None for state in final]
        if (ended & live & ~known).any():  # nothing is learnt from the state after a termination
            raise BrokenContract(
                "The vector env restarts in the step that truncates an episode, and its info lacks "
                f"the last observation, which learning needs. Give it as info['{FINAL_OBS}']."
            )
        if not known.any():
            return self.shown
        ended, rows = known, known.nonzero()[0]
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
        successor = self.shown.copy()
        successor[rows] = packed
        return successor

    def close(self) -> None:
        self.vector.close()
