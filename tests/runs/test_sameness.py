"""Other code, other objects and other initial weights make another run."""

import csv
import json
import shutil
import sys
import threading
from collections import namedtuple
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import rlref
from rlref import RlrefError
from rlref.app.cli import main
from rlref.settings.identity import fingerprint, result_settings
from tests.runs.harness import crash_at, stop_at
from tests.support import with_quick_defaults
from tests.toys import OneShot

WORDS = "agent=ppo env.num_envs=1 storage.rollout_steps=8 total_steps=16 agent.hidden=[4]"
TINY = with_quick_defaults(WORDS)
SHOP = """
import gymnasium as gym
import rlref
from tests.toys import OneShot

PAY = 1.0

class Shop(OneShot):
    def outcome(self, action):
        return PAY, True, False

class Tip(gym.RewardWrapper):
    def reward(self, reward):
        return reward + 10

class Clerk(rlref.PPO):
    patience = 100

gym.registry.pop("Shop-v0", None)
gym.register("Shop-v0", entry_point="shop:Shop", max_episode_steps=5)
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write_shop(tmp_path, monkeypatch):
    """As if a new process began."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(old="", new=""):
        Path("shop.py").write_text(SHOP.replace(old, new))
        sys.modules.pop("shop", None)

    write()
    yield write
    sys.modules.pop("shop", None)


def table():
    assert main(["report", "runs", "--no-figures"]) == 0
    return list(csv.DictReader(Path("runs/report/table.csv").read_text().splitlines()))


@pytest.mark.parametrize(
    ("words", "old", "new", "column"),
    [
        ("env=shop:Shop", "PAY = 1.0", "PAY = 2.25", "env"),
        ("env=shop:Shop-v0", "max_episode_steps=5", "max_episode_steps=50", "env"),
        ("env.wrappers=[shop:Tip]", "+ 10", "+ 200", "env"),
        ("env.train_wrappers=[shop:Tip]", "+ 10", "+ 200", "variant"),
        ("agent._target_=shop:Clerk", "100", "1", "variant"),
    ],
)
def test_an_edit_starts_a_new_run_in_an_experiment(words, old, new, column, write_shop, caplog):
    command = [*TINY, "eval.max_episode_steps=3", "experiment=a", words]
    first = rlref.train(command)
    write_shop("\nclass", "\n# A comment\nclass")
    assert rlref.train(command) == first
    write_shop(old, new)
    second = rlref.train(command)
    assert second.run_dir != first.run_dir and rlref.train(command) == second
    assert caplog.text.count(f"new run beside {first.run_dir}, since") == 1
    rlref.train([*command, "seed=1"])
    rows = table()
    assert sorted(row["seeds"] for row in rows) == ["1", "2"]
    assert all(".code=" in row[column] for row in rows)
    with pytest.raises(
        RlrefError, match=r"other code or data: .*(in .*shop\.py|of Shop-v0) changed"
    ):
        rlref.train([*command, f"run_dir={first.run_dir}"])


def test_a_factory_is_known_by_the_class_of_the_id_that_it_makes(write_shop):
    def factory():
        import gymnasium

        return gymnasium.make("shop:Shop-v" + str(0))

    first = rlref.train([*TINY, "experiment=a"], factory)
    write_shop("PAY = 1.0", "PAY = 2.25")
    assert (first.eval_return, rlref.train([*TINY, "experiment=a"], factory).eval_return) == (
        1,
        2.25,
    )


def test_resume_goes_on_under_the_edit_and_is_not_exact(write_shop, caplog):
    stop_at(8, "run", f"{WORDS} env=shop:Shop")
    write_shop("PAY, True", "-PAY, True")
    crash_at(12, "run", f"{WORDS} env=shop:Shop resume=run")
    result = rlref.train(resume="run")
    assert (result.eval_return, result.summary["exact"]) == (-1, False)
    assert "not exact: Shop in" in caplog.text


def test_a_run_that_never_saved_takes_the_mended_code(write_shop):
    crash_at(4, "run", f"{WORDS} env=shop:Shop")
    write_shop("PAY = 1.0", "PAY = 2.25")
    assert rlref.train([*TINY, "env=shop:Shop", "run_dir=run"]).summary["exact"]


def make_older(folder):
    identity = json.loads((folder / "run.json").read_text())
    del identity["code"]
    (folder / "run.json").write_text(json.dumps(identity))


def test_an_older_run_matches_any_code(write_shop):
    first = rlref.train([*TINY, "env=shop:Shop", "experiment=a"])
    make_older(first.run_dir)
    write_shop("PAY = 1.0", "PAY = 2.25")
    assert rlref.train([*TINY, "env=shop:Shop", "experiment=a"]) == first


class Takes(OneShot):
    got = None

    def __init__(self, thing=None, other=0):
        super().__init__()
        Takes.got = thing


TAKES = [*TINY, f"env={__name__}:Takes"]
Cell = namedtuple("Cell", "x y")


def assert_same(got, given):
    assert type(got) is type(given) and repr(got) == repr(given)


@pytest.mark.parametrize(
    ("thing", "is_saved"),
    [
        ([(1, 0), ("${x}", "it's")], True),
        ({1: "a", "b c": None}, True),
        (np.eye(2, dtype=np.float32), True),
        (Path("a b/c.csv"), True),
        (pd.DataFrame({"close": [1.0, 2.0]}), False),
        ({"cells": [Cell(1, 2)], "doors": {3}}, False),
        (lambda history: 1, False),
    ],
)
def test_an_object_arrives_as_it_was_given(thing, is_saved):
    given = {"env.kwargs.thing": thing}
    result = rlref.train([*TAKES, "env.kwargs.other=1", "experiment=a"], **given)
    assert_same(Takes.got, thing)
    by_path = [
        lambda **more: rlref.evaluate(result.run_dir, episodes=1, **more),
        lambda **more: rlref.train(resume=result.run_dir, total_steps=32, **more),
    ]
    for call in by_path if not is_saved else ():
        with pytest.raises(RlrefError, match=r"env\.kwargs\.thing was given in Python"):
            call()
    for call in by_path:
        Takes.got = None
        call(**{} if is_saved else given)
        assert_same(Takes.got, thing)
    for call in (
        rlref.load_policy(result).make_env,
        lambda: rlref.train(resume=result, total_steps=40),
    ):
        Takes.got = None
        call()
        assert_same(Takes.got, thing)


def test_other_data_are_another_run_and_each_env_has_its_own_copy():
    def train(price):
        prices = pd.DataFrame({"close": [price]})
        result = rlref.train(TAKES, experiment="a", env={"kwargs": {"thing": prices}})
        assert Takes.got is not prices
        return result

    assert train(1.0) == train(1.0) != train(2.0)
    assert len(table()) == 2


class Keeps(rlref.PPO):
    def __init__(self, *arguments, thing):
        super().__init__(*arguments)
        thing["seen"].append(1)


def test_evaluation_the_agent_and_workers_get_their_objects():
    lock, notes = threading.Lock(), {"seen": [], "shape": (1, 2), "doors": {1}}
    settings = {"env.eval_kwargs.thing": lock, "agent.kwargs.thing": notes, "run_dir": "run"}
    words = [*TAKES, f"agent._target_={__name__}:Keeps", "env.workers=true"]
    first = rlref.train(words, **settings)
    assert Takes.got is lock and notes["seen"] == [1]
    assert rlref.train(words, **settings) == first


def test_an_older_run_that_made_a_list_of_the_tuple_goes_on():
    first = rlref.train([*TAKES, "experiment=a", "env.kwargs.thing=[1,2]"]).run_dir
    given = {"experiment": "a", "env.kwargs.thing": (1, 2)}
    shutil.rmtree(new := rlref.train(TAKES, **given).run_dir)
    make_older(first)
    assert rlref.train(TAKES, **given).run_dir == first != new
    assert rlref.train(TAKES, **given, run_dir=first, total_steps=24).steps == 24


def test_initial_weights_identify_a_run_and_not_their_path():
    one, two = (rlref.train([*TAKES, f"seed={seed}", f"run_dir={seed}"]) for seed in (1, 2))

    def tune(source, path, *words):
        shutil.copy(source.run_dir / "policy.safetensors", path)
        return rlref.train([*TAKES, "experiment=a", f"init_from={path}", *words])

    first = tune(one, "start.safetensors")
    assert tune(one, "copy.safetensors") == first != tune(two, "start.safetensors")
    assert [row["variant"].count("start.safetensors#") for row in table()] == [1, 1]
    with pytest.raises(RlrefError, match="init_weights: "):
        tune(two, "start.safetensors", f"run_dir={first.run_dir}")
    assert rlref.train(resume=first, total_steps=24).steps == 24

    third = tune(one, "gone.safetensors", "seed=3")
    Path("gone.safetensors").unlink()
    assert rlref.train([*TAKES, "experiment=a", "init_from=gone.safetensors", "seed=3"]) == third


def test_an_older_experiment_finds_its_run_by_the_path_of_its_initial_weights():
    words = [*TAKES, "experiment=a", f"init_from={rlref.train(TAKES).run_dir}"]
    folder = rlref.train(words).run_dir
    config = yaml.safe_load((folder / "config.yaml").read_text())
    del config["init_weights"]
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    older = folder.rename(folder.with_name(folder.name[:-8] + fingerprint(result_settings(config))))
    assert rlref.train(words).run_dir == older
