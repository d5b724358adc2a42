"""Atari on ale-py's threaded vector env: a faster form of the wrapper stack."""

from contextlib import closing
from functools import partial

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode

from rlref.envs.foreign import with_own_metadata
from rlref.envs.lookup import ATARI_MAX_FRAMES
from rlref.envs.make import EnvMaker
from rlref.envs.outcome import UNSEEDED, Outcome
from rlref.settings.env import EnvSettings
from rlref.spaces import Actions, Observations


def _frame_size(maker: EnvMaker) -> tuple[int, ...]:
    if maker.settings.image_size is not None:
        return maker.image_size((210, 160))  # every screen is larger than `auto` allows
    with closing(maker.make_bare()) as env:  # screens differ in height
        return maker.image_size((env.observation_space.shape or ())[:2])


def why_not_native(settings: EnvSettings) -> str | None:
    if settings.train_wrappers:
        return "env.train_wrappers"
    if settings.game is None:
        return "an env that is not an Atari game"
    if set(settings.kwargs | settings.eval_kwargs) - {"full_action_space"}:
        return "env.kwargs other than full_action_space"
    if settings.wrappers or settings.workers:
        return "env.wrappers or env.workers"
    if settings.info_keys:
        return "env.info_keys"
    return None


class NativeAtari:
    """A game that ends restarts at once in its own thread, and `reset` then has only to show it."""

    def __init__(self, maker: EnvMaker, num_envs: int, threads: int) -> None:
        from ale_py import Action, ALEInterface, LoggerMode
        from ale_py.vector_env import AtariVectorEnv

        ALEInterface.setLoggerMode(LoggerMode.Error)
        settings = maker.settings
        height, width = _frame_size(maker)
        self.num_envs = num_envs
        # Its own time limit leaves the last frame stale, and that one is bootstrapped from.
        self._max_steps = settings.max_episode_steps
        construct = partial(
            AtariVectorEnv,
            str(settings.game),
            num_envs,
            num_threads=min(threads, num_envs),
            autoreset_mode=AutoresetMode.SAME_STEP,
            max_num_frames_per_episode=ATARI_MAX_FRAMES,
            repeat_action_probability=settings.sticky_action_prob,
            img_height=height,
            img_width=width,
            grayscale=settings.grayscale,
            stack_num=settings.frame_stack,
            frameskip=settings.frame_skip,
            maxpool=settings.max_pool and settings.frame_skip > 1,
            noop_max=settings.noop_max + 1 if settings.noop_max else 0,  # its bound is exclusive
            # Its own clipping loses the score, its life option restarts the whole game, and its
            # FIRE comes only once a game. All three are derived from the raw game instead.
            reward_clipping=False,
            episodic_life=False,
            use_fire_reset=False,
            **settings.kwargs,
        )
        self._envs = with_own_metadata(construct)
        channels = settings.frame_stack * (1 if settings.grayscale else 3)
        self.observations = Observations(
            Box(0, 255, (channels, height, width), np.uint8), maker.frames
        )
        self.actions = Actions(self._envs.single_action_space)
        action_set = self._envs.ale.get_action_set()
        self._legal = set(range(len(action_set)))
        fires = settings.fire_on_start and Action.FIRE in action_set
        self._fire = action_set.index(Action.FIRE) if fires else None
        self._lives, self._lives_count = np.zeros(num_envs, np.int32), settings.episodic_life
        self._nobody = np.zeros(num_envs, bool)
        self._starting: list[int] = []  # the envs at the start of a life
        self._lengths = np.zeros(num_envs, np.int64)
        self._first_obs: dict[int, np.ndarray] = {}  # of the games that the last step began

    def _channels_first(self, obs: np.ndarray) -> np.ndarray:
        if obs.ndim == 4:
            return obs
        return obs.transpose(0, 1, 4, 2, 3).reshape(len(obs), *self.observations.shape)

    def reset(self, envs: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        seed_of = dict(zip(envs.tolist(), seeds.tolist(), strict=True))
        if due := [
            e for e, seed in seed_of.items() if seed != UNSEEDED or e not in self._first_obs
        ]:
            mask = np.isin(np.arange(self.num_envs), due)
            due_seeds = np.array([seed_of[env] for env in due])
            obs, info = self._envs.reset(seed=due_seeds, options={"reset_mask": mask})
            self._lives[mask] = info["lives"][mask]
            self._first_obs |= zip(due, obs[mask], strict=True)
        self._starting += seed_of
        self._lengths[envs] = 0
        return self._channels_first(np.array([self._first_obs.pop(env) for env in seed_of]))

    # These two make few calls of NumPy: after the wait for the emulators, each finds cold caches.

    def send(self, env_action: np.ndarray) -> None:
        if not self._legal.issuperset(env_action.tolist()):
            raise ValueError(f"Illegal Atari action in {env_action}; the emulator would hang.")
        if self._fire is not None and self._starting:
            env_action = env_action.copy()
            env_action[self._starting] = self._fire
        self._envs.send(env_action)

    def recv(self) -> Outcome:
        obs, reward, terminated, truncated, info = self._envs.recv()
        life_lost = info["lives"] < self._lives
        self._first_obs = {}
        for env in (terminated | truncated).nonzero()[0].tolist():
            self._first_obs[env] = obs[env].copy()
            obs[env] = info["final_obs"][env]
            life_lost[env] = terminated[env] and self._lives[env] > 0
        self._lives, self._starting = info["lives"], life_lost.nonzero()[0].tolist()
        if self._max_steps is not None:
            self._lengths += 1
            truncated = truncated | (self._lengths >= self._max_steps)
        obs, life_lost = self._channels_first(obs), life_lost if self._lives_count else self._nobody
        return Outcome(obs, reward.astype(np.float64), terminated, truncated, life_lost)

    def carried(self, env: int) -> None:
        """A seeded reset reloads the cartridge, so nothing outlasts it."""

    def carry(self, env: int, text: str | None) -> None: ...

    def close(self) -> None:
        self._envs.close()
