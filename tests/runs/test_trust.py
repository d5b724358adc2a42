"""A saved file gets only the code that its user has named."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import yaml

import rlref
from rlref import RlrefError
from rlref.settings import trust
from rlref.settings.given import as_given
from tests.support import settings_of, train

MODULE = """
import gymnasium as gym
from torch import nn

def make():
    return eval("gym.make('CartPole-v1')")

def other():
    open("marker", "w").close()

class Wrapper(gym.Wrapper):
    pass

class Torso(nn.Flatten):
    def __init__(self, shape):
        super().__init__()
"""
TINY = "env.num_envs=1 storage.rollout_steps=8 agent.hidden=[4] total_steps=8"
USES = ["env=theirs:make", "env.wrappers=[theirs:Wrapper]", "agent.torso=theirs.Torso"]


@pytest.fixture(autouse=True)
def become(tmp_path, monkeypatch):
    """Switches to the user of this name, in a process that has not imported the module."""

    def switch(user):
        monkeypatch.setattr(trust, "_file", lambda: tmp_path / user / "named_code.txt")
        monkeypatch.setattr(trust, "_unsaved", [])
        sys.modules.pop("theirs", None)

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("theirs.py").write_text(MODULE)
    switch("author")
    yield switch
    sys.modules.pop("theirs", None)


def edit_config(section, name, value):
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    config[section][name] = value
    Path("run/config.yaml").write_text(yaml.safe_dump(config))


@pytest.mark.parametrize("use", USES)
def test_the_author_needs_no_flag_and_a_stranger_does(use, become):
    train("run", f"{TINY} {use}")
    attempts = [
        lambda **flag: rlref.train(resume="run", **flag),
        lambda **flag: rlref.evaluate("run", episodes=1, **flag),
        lambda **flag: rlref.load_policy("run", **flag).make_env(),
    ]
    for attempt in attempts:
        become("author")
        attempt()
        become("stranger")
        with pytest.raises(RlrefError, match=r"module theirs.*trust_code=true"):
            attempt()
        assert "theirs" not in sys.modules
        attempt(trust_code=True)
    settings_of(use)  # the stranger names it
    for attempt in attempts:
        attempt()


def test_a_file_of_ones_own_names_code_too():
    Path("mine.yaml").write_text("env:\n  wrappers: [{_target_: theirs.Wrapper}]\n")
    settings_of("-cn mine")
    assert trust.named() == ["theirs:Wrapper"]


def test_a_stranger_acts_and_evaluates_on_an_env_of_their_own(become):
    train("run", f"{TINY} env=theirs:make")
    become("stranger")
    assert rlref.load_policy("run").act(np.zeros(4, np.float32)) in (0, 1)
    assert rlref.evaluate("checkpoint=run episodes=1 env.id=CartPole-v1")["mean"] > 0
    assert "theirs" not in sys.modules
    assert rlref.evaluate("checkpoint=run episodes=1 env.id=theirs:make")["mean"] > 0
    assert trust.named() == ["theirs:make"]
    typed = "checkpoint=run episodes=1 env.id=gymnasium:make env.kwargs.id=CartPole-v1"
    assert rlref.evaluate(typed)["mean"] > 0


@pytest.mark.parametrize("function", ["theirs:other", "gymnasium:make", "os:getcwd", "rlref:train"])
def test_no_other_function_is_called(function):
    train("run", f"{TINY} env=theirs:make")
    if function != "theirs:other":
        trust.remember_choices({"env.id": function})
    edit_config("env", "id", function)
    with pytest.raises(RlrefError, match="trust_code=true"):
        rlref.train(resume="run")
    assert not Path("marker").exists()


def test_what_the_presets_use_needs_no_trust():
    saved = {
        "agent.kind": "ppo",
        "agent.optimizer": "torch.optim:RAdam",
        "env.id": "rlref.examples.file_cache:FileCache",
        "env.wrappers": ["gymnasium.wrappers:ClipAction"],
    }
    trust.require_trusted(saved, {})
    with pytest.raises(RlrefError, match=r"rlref\.__main__"):
        trust.require_trusted(saved | {"env.wrappers": ["rlref.__main__:X"]}, {})


def test_a_policy_needs_no_optimiser(become):
    Path("theirs.py").write_text("from torch.optim import RAdam")
    train("run", f"{TINY} agent.optimizer=theirs:RAdam")
    become("stranger")
    assert rlref.evaluate("run", episodes=1)["mean"] > 0
    with pytest.raises(RlrefError, match=r"agent\.optimizer needs the module theirs"):
        rlref.train(resume="run")


def test_a_home_that_cannot_be_written_stops_nothing(become):
    become("theirs.py")  # a file, where a folder should be
    train("run", f"{TINY} env=theirs:make")
    assert rlref.evaluate("run", episodes=1)["mean"] > 0


def test_the_list_loses_nothing_to_parallel_jobs_and_keeps_the_latest(monkeypatch):
    names = [f"module{number}:Env" for number in range(12)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: trust.remember([name]), names))
    assert sorted(trust.named()) == sorted(names)
    monkeypatch.setattr(trust, "MAX_NAMES", 3)
    for name in ("a:A", "b:B", "c:C", "a:A", "d:D"):
        trust.remember([name])
    assert trust.named() == ["c:C", "a:A", "d:D"]


def test_a_wrappers_name_cannot_hide_in_a_spelt_out_value(become):
    train("run", TINY)
    edit_config("env", "wrappers", [{"_target_": r"<python 'theirs\x3aWrapper'>"}])
    become("stranger")
    with pytest.raises(RlrefError):
        rlref.train(resume="run", total_steps=16)
    assert "theirs" not in sys.modules


@pytest.mark.parametrize(
    "text",
    ["<python open('marker', 'w')>", "<array {}>", "<array ('(9000,9000)f8', 0)>", "<object a 1>"],
)
def test_a_spelt_out_value_is_a_modest_literal(text):
    with pytest.raises(RlrefError):
        as_given({"a": text}, "env.kwargs")
    assert not Path("marker").exists()
