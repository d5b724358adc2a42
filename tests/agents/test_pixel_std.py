"""`agent.pixel_std`, from the recipe to the policy file."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from safetensors.numpy import load_file

from rlref import RlrefError
from tests.runs.harness import REPLAY, ROLLOUT
from tests.support import settings_of, train


class CameraAndSpeed(gym.Env):
    observation_space = Dict(camera=Box(0, 255, (36, 36, 3), np.uint8), speed=Box(0, 1, (1,)))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        camera = self.np_random.integers(256, size=(36, 36, 3), dtype=np.uint8)
        return {"camera": camera, "speed": self.np_random.random(1, np.float32)}, 0, True, False, {}


@pytest.mark.parametrize("agent", [f"agent=ppo {ROLLOUT}", f"agent=rainbow {REPLAY}"])
def test_it_scales_the_pixels_and_no_other_input(agent, tmp_path):
    words = f"{agent} env={__name__}:CameraAndSpeed agent.pixel_std=16 total_steps=60"
    scale = load_file(train(tmp_path, words).run_dir / "policy.safetensors")["inputs.scale"]
    assert (scale[:-1] == 1 / 16).all()
    assert scale[-1] == pytest.approx(12**0.5, rel=0.3)  # of a uniform draw


@pytest.mark.parametrize("words", ["env=cartpole", "env=pong agent.normalize_obs=false"])
def test_it_is_refused_where_no_pixel_is_standardised(words):
    with pytest.raises(RlrefError, match=r"agent\.pixel_std would have no effect"):
        settings_of(f"agent=ppo {words} agent.pixel_std=16")


def test_a_run_from_a_policy_keeps_that_policys_scale(tmp_path):
    words = f"agent=ppo env=pong {ROLLOUT} total_steps=20 eval.episodes=0"
    start = train(tmp_path / "first", f"{words} agent.pixel_std=null").run_dir
    assert settings_of(words).agent.pixel_std == 32
    assert settings_of(f"{words} init_from={start}").agent.pixel_std is None
    with pytest.raises(RlrefError, match=r"it has agent\.pixel_std=None"):
        train(tmp_path / "second", f"{words} init_from={start} agent.pixel_std=32")
