"""One env serves to identify a run, to check it, to plan its memory and to probe its frames."""

from functools import partial

import gymnasium as gym
import pytest
from gymnasium.vector import SyncVectorEnv

from rlref.app.cli import main
from rlref.envs.atari import NativeAtari
from tests.envs.toys import Cue
from tests.support import settings_of, train

PPO = "agent=ppo storage.rollout_steps=4 total_steps=8 eval.episodes=0"
DQN = "agent=dqn storage.capacity=50 storage.warmup_steps=4 total_steps=8 eval.episodes=0"
COUNTED = f"env=gym env.id={__name__}:Counted"


class Counted(Cue):
    made = closed = 0

    def __init__(self, shows="vector"):
        super().__init__(shows)
        Counted.made += 1

    def close(self):
        Counted.closed += 1


@pytest.fixture(autouse=True)
def none_is_left_open(monkeypatch):
    monkeypatch.setattr("rlref.report.single.plot_run", lambda folder: None)
    Counted.made = Counted.closed = 0
    yield
    assert Counted.closed == Counted.made


@pytest.mark.parametrize(
    ("words", "real", "second_copies"),
    [
        (f"{PPO} env.num_envs=2", 2, 1),
        (f"{PPO} env.num_envs=1 env.max_episode_steps=5", 1, 1),
        (f"{PPO} env.num_envs=2 env.train_wrappers=[tests.envs.toys:Bonus]", 2, 1),
        (f"{DQN} env.num_envs=2 env.kwargs.shows=grey storage.compress=true", 2, 1),
        (f"{PPO} env.num_envs=1 env.restore=fresh", 1, 0),  # with no trial of its seed
    ],
)
def test_one_env_is_built_and_a_second_to_hold_against_it(words, real, second_copies, tmp_path):
    train(tmp_path, f"{words} {COUNTED}")
    assert Counted.made == 1 + second_copies + real


def test_a_vector_env_too(tmp_path):
    train(tmp_path, PPO, partial(SyncVectorEnv, [Counted] * 2))
    assert Counted.made == 2 * (1 + 1 + 1)


def test_the_check_command_too():
    assert main(["check", *f"{PPO} {COUNTED} env.num_envs=2 wandb.mode=disabled".split()]) == 0
    assert Counted.made == 1 + 1 + 2


def test_atari_needs_one_emulator(tmp_path, monkeypatch):
    sizes, build = [], NativeAtari.__init__

    def counted(self, maker, num_envs, threads):
        sizes.append(num_envs)
        build(self, maker, num_envs, threads)

    monkeypatch.setattr(NativeAtari, "__init__", counted)
    train(tmp_path, f"{DQN} env=pong env.num_envs=2 agent.torso=[[2,8,8]] agent.batch_size=2")
    assert sizes == [1, 2]


def test_an_env_that_no_run_takes_is_closed(tmp_path):
    settings_of(COUNTED)
    for _ in range(2):  # the second finds it finished
        train(tmp_path, f"{PPO} env.num_envs=1", lambda: gym.Wrapper(Counted()))
    assert Counted.made == 1 + 3 + 1
