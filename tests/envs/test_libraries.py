"""Facts about Gymnasium and ale-py that rlref is built around. If one fails, look at its user."""

import ale_py
import gymnasium as gym
import numpy as np
import pytest

from tests.envs.support import maker_of


def play_native(steps, **options):
    envs = ale_py.AtariVectorEnv("qbert", 1, noop_max=0, **options)
    envs.reset(seed=np.array([0]))
    return [envs.step(np.array([5])) for _ in range(steps)]  # down and off the pyramid


def test_native_defaults_lose_the_score_and_its_life_option_the_game():
    steps = play_native(200, episodic_life=True)
    assert max(reward[0] for _, reward, *_ in steps) == 1  # and not 25
    ending = next(index for index, step in enumerate(steps) if step[2][0])
    assert steps[ending][4]["lives"][0] == 3
    # Next-step autoreset, which rlref forestalls with a masked reset; and a whole new game.
    assert steps[ending + 1][4]["episode_frame_number"][0] < 10


def test_the_native_stack_is_padded_with_zeros():
    first, _ = ale_py.AtariVectorEnv("pong", 1, noop_max=0, use_fire_reset=False).reset()
    assert not first[0, :3].any() and first[0, 3].any()


def test_the_kinds_of_atari_id_differ_in_skipping_and_stickiness():
    for env_id, expected in (("ALE/Pong-v5", (4, 0.25)), ("PongNoFrameskip-v4", (1, 0))):
        spec = gym.spec(env_id)
        assert spec.entry_point == "ale_py.env:AtariEnv"
        assert (spec.kwargs["frameskip"], spec.kwargs["repeat_action_probability"]) == expected


def test_a_limit_of_minus_one_removes_the_registered_time_limit():
    assert isinstance(gym.make("CartPole-v1"), gym.wrappers.TimeLimit)
    assert gym.make(gym.spec("CartPole-v1"), -1).spec.max_episode_steps is None


@pytest.mark.parametrize("rebuilt", [False, True])
def test_bipedal_walker_remembers_earlier_episodes_unless_it_is_rebuilt(rebuilt):
    env = maker_of(id="BipedalWalker-v3").make() if rebuilt else gym.make("BipedalWalker-v3")
    actions = np.random.default_rng(0).uniform(-1, 1, (60, 4)).astype(np.float32)
    episodes = set()
    for _ in range(4):
        env.reset(seed=1)
        episodes.add(b"".join(env.step(action)[0].tobytes() for action in actions))
    assert (len(episodes) == 1) == rebuilt
