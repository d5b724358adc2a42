"""Runs on a factory's env: which are the same run, and which share a table."""

import csv

import gymnasium as gym
import numpy as np
import pytest

import rlref
from rlref.app.cli import main
from tests.envs.toys import Sized
from tests.support import settings_of, with_quick_defaults

TINY = with_quick_defaults(
    "env.num_envs=1 storage.rollout_steps=8 total_steps=8 eval.max_episode_steps=3 experiment=a"
)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rlref.report.single.plot_run", lambda folder: None)


def pendulum(**arguments):
    return lambda: gym.make("Pendulum-v1", **arguments)


def scaled(low):
    return lambda: gym.wrappers.RescaleAction(pendulum()(), np.float32([low]), np.float32([1]))


def doubled():
    return gym.wrappers.TransformReward(pendulum()(), lambda reward: 2 * reward)


def tables(folder):
    """The rows of the report's table: here, one for each env."""
    assert main(["report", str(folder), "--no-figures"]) == 0
    return list(csv.DictReader((folder / "report/table.csv").read_text().splitlines()))


@pytest.mark.parametrize(
    ("factory", "spec"),
    [
        (pendulum(g=20), "Pendulum-v1(g=20) TimeLimit(200)"),
        (pendulum(max_episode_steps=7, render_mode="rgb_array"), "Pendulum-v1 TimeLimit(7)"),
        (scaled(0), "Pendulum-v1 TimeLimit(200) RescaleAction(max_action=[1.0],min_action=[0.0])"),
        (doubled, 'Pendulum-v1 TimeLimit(200) TransformReward(func="<lambda>")'),
        (lambda: Sized(1), None),
    ],
)
def test_the_spec_is_the_same_in_every_process(factory, spec):
    assert settings_of("", factory).env.spec == spec


def test_long_arguments_differ_by_their_digest():
    def lake(rows):
        return settings_of("", lambda: gym.make("FrozenLake-v1", desc=rows)).env.spec

    rows = ["SFFFFFFF", *["FFFFFFFF"] * 6, "FFFFFFFG"]
    assert lake(rows) == lake(list(rows)) != lake([*rows[:-1], "FFFFHFFG"])


def test_two_gravities_are_two_runs_and_two_tables(tmp_path):
    light, heavy, again = (rlref.train(TINY, pendulum(g=g)) for g in (1, 20, 1))
    assert light == again and light.run_dir != heavy.run_dir
    assert [float(row["mean"]) for row in tables(tmp_path)] == [
        light.eval_return,
        heavy.eval_return,
    ]
    with pytest.raises(rlref.RlrefError, match=r"env\.spec: .*g=1.* in the folder.*g=20"):
        rlref.train([*TINY, f"run_dir={light.run_dir}"], pendulum(g=20))


def test_two_classes_are_two_tables(tmp_path):
    for name in ("Acrobot-v1", "Pendulum-v1"):
        rlref.train(TINY, lambda name=name: gym.make(name))
    assert [row["env"] for row in tables(tmp_path)] == ["acrobotenv", "pendulumenv"]


def test_two_lambdas_over_other_data_are_two_runs():
    def limited(steps):
        return lambda: Sized(1, max_episode_steps=steps)

    first, other, again = (rlref.train(TINY, limited(steps)) for steps in (3, 2, 3))
    assert first == again and (first.eval_return, other.eval_return) == (3, 2)
    assert rlref.train(TINY, limited(2)) == other
    with pytest.raises(rlref.RlrefError, match=r"steps in .*test_factories\.py changed"):
        rlref.train([*TINY, f"run_dir={first.run_dir}"], limited(2))


def test_a_report_tells_factories_apart_and_pools_their_seeds(tmp_path):
    for seed, size in enumerate((1, 1, 2)):
        rlref.train([*TINY, f"seed={seed}"], lambda size=size, seed=seed: Sized(size + 0 * seed))
    assert sorted(row["seeds"] for row in tables(tmp_path)) == ["1", "2"]


def test_a_factory_must_return_an_env():
    with pytest.raises(rlref.RlrefError, match="must return one new env"):
        rlref.train(TINY, lambda: None)
