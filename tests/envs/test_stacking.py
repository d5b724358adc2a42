"""`env.frame_stack` on observations that are not one image."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from rlref import RlrefError
from rlref.envs.stacking import ObservationStack
from rlref.settings.identity import result_settings
from rlref.settings.rules import to_config
from tests.runs.harness import DQN, stop_at
from tests.support import settings_of, train


class Growing(gym.Env):
    """Draws into one buffer."""

    observation_space = Dict(board=Box(0, 9, (5, 5, 2)), count=Discrete(9, start=1))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.obs = {"board": np.zeros((5, 5, 2), np.float32), "count": 1}
        return self.obs, {}

    def step(self, action):
        self.obs["board"] += 1
        self.obs["count"] += 1
        return self.obs, 0.0, False, False, {}


def test_a_board_gains_channels_and_the_rest_an_axis():
    env = ObservationStack(Growing(), 3)
    env.reset()
    obs = env.step(0)[0]
    assert obs in env.observation_space
    assert obs["count"].tolist() == [1, 1, 2]
    assert obs["board"][0, 0].tolist() == [0, 0, 0, 0, 1, 1]
    assert env.reset()[0]["count"].tolist() == [1, 1, 1]


def test_a_stack_of_one_leaves_a_run_as_it_was():
    assert to_config(settings_of("env.frame_stack=1")) == to_config(settings_of(""))
    assert "env.frame_stack" not in result_settings(to_config(settings_of("")))


def test_another_depth_is_another_run(tmp_path):
    stop_at(100, tmp_path, DQN)
    with pytest.raises(RlrefError, match=r"env.frame_stack: 1 in the folder, 2 now"):
        train(tmp_path, f"{DQN} env.frame_stack=2")
