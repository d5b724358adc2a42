import numpy as np
import pytest

from rlref.errors import RlrefError
from tests.envs.support import maker_of, started, step
from tests.envs.toys import Lives, Still
from tests.toys import Loop

RED = np.zeros((20, 30, 3), np.uint8) + np.array([255, 0, 0], np.uint8)


def pixel_env(factory, **settings):
    return maker_of(factory, suite="pixels", **settings).make()


def first_frame(image, **settings):
    env = pixel_env(lambda: Still(image), **settings)
    obs, _ = env.reset(seed=0)
    assert env.observation_space.contains(obs)
    return obs


@pytest.mark.parametrize(("max_pool", "lit"), [(True, [3, 4]), (False, [4])])
def test_only_the_last_two_skipped_frames_are_pooled(max_pool, lit):
    env = pixel_env(Lives, frame_skip=4, max_pool=max_pool)
    env.reset(seed=0)
    obs, reward, *_ = env.step(1)
    assert np.flatnonzero(obs[0, 1]).tolist() == lit
    assert reward == 3  # FIRE, then three frames of play


def test_skipping_stops_at_the_end_of_an_episode():
    env = maker_of(Loop, frame_skip=4).make()
    env.reset(seed=0)
    assert [env.step(0)[1:4] for _ in range(2)] == [(4, False, False), (1, False, True)]


def test_the_stack_is_oldest_first_and_forgets_the_last_game():
    env = pixel_env(Lives, frame_stack=3)
    env.reset(seed=0)
    stacks = [env.step(0)[0] for _ in range(4)]
    assert [stack[:, 0, 0].tolist() for stack in stacks[2:]] == [[1, 2, 3], [2, 3, 4]]
    assert not env.reset()[0][:2].any()


@pytest.mark.parametrize("image", [RED, RED.transpose(2, 0, 1)], ids=["last", "first"])
@pytest.mark.parametrize(("size", "shape"), [(None, (20, 30)), ((10, 12), (10, 12))])
def test_a_red_image_lights_only_channel_0(image, size, shape):
    obs = first_frame(image, image_size=size)
    assert obs.shape == (3, *shape)
    assert (obs[0] == 255).all() and not obs[1:].any()


def test_grey_weighs_red_as_red_and_rows_stay_rows():
    image = RED.copy()
    image[10:] = 0
    obs = first_frame(image, grayscale=True, image_size=(4, 6))
    assert obs.tolist() == [[[76] * 6] * 2 + [[0] * 6] * 2]


def test_auto_size_only_shrinks():
    assert first_frame(np.zeros((40, 200), np.uint8), image_size="auto").shape == (1, 40, 84)


def test_no_op_starts_cover_their_range_and_follow_the_seed():
    env = pixel_env(Lives, noop_max=5)
    waits = [[int(env.reset(seed=seed)[0][0, 0, 0]) for seed in range(60)] for _ in range(2)]
    assert waits[0] == waits[1] and set(waits[0]) == set(range(6))


@pytest.mark.parametrize(("episodic_life", "endings"), [(True, [8, 16, 24]), (False, [24])])
def test_lives_end_the_return_but_not_the_game(episodic_life, endings):
    game = Lives()
    stack = {"suite": "pixels", "frame_stack": 2, "fire_on_start": True}
    envs = started(lambda: game, episodic_life=episodic_life, **stack)
    transitions, games = zip(*(step(envs) for _ in range(24)), strict=True)
    assert [t for t, it in enumerate(transitions, 1) if it.terminated[0]] == endings
    assert [t for t, it in enumerate(transitions, 1) if it.reset[0]] == [24]
    assert [episode for ended in games for episode in ended] == [(0, 21, 24)]
    assert game.resets == 2  # the start, and the end of the game
    assert transitions[8].obs[0, :, 0, 0].tolist() == [7, 8]  # the stack outlives a life


def test_without_fire_the_game_waits():
    envs = started(Lives, suite="pixels", episodic_life=True)
    assert not any(step(envs)[0].reward[0] for _ in range(30))


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        (Still(np.zeros((4, 20, 20), np.uint8)), {"grayscale": True}, "needs RGB"),
        (Still(RED), {"fire_on_start": True}, "has FIRE"),
        (Loop(), {}, "needs one uint8 image"),
    ],
)
def test_a_wrapper_that_cannot_work_is_refused(env, settings, words):
    with pytest.raises(RlrefError, match=words):
        pixel_env(lambda: env, **settings)
