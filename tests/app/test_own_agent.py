"""A package of the user's own as `agent.kind`."""

import sys

import pytest
import yaml

import rlref
from rlref import RlrefError
from rlref.settings import trust
from tests.app.sweeping import run_folders, statuses
from tests.support import run, settings_of, with_quick_defaults

PACKAGE = """
from __future__ import annotations

from dataclasses import dataclass

from rlref.agents.{base} import SETTINGS as Base
from rlref.settings.keys import key


@dataclass(frozen=True)
class Mine(Base):
    bonus: float = key(0.5, "A key of its own.", low=0)
    sizes: tuple[int, ...] = (1, 2)


SETTINGS = Mine
"""
TINY = with_quick_defaults("total_steps=16 storage.rollout_steps=8 agent.hidden=[4]")


@pytest.fixture(autouse=True)
def packages(here, monkeypatch):
    for name, base in (("my_ppo", "ppo"), ("my_dqn", "dqn")):
        (here / name).mkdir()
        (here / name / "__init__.py").write_text(PACKAGE.format(base=base))
    monkeypatch.syspath_prepend(here)
    yield
    for name in ("my_ppo", "my_dqn"):
        sys.modules.pop(name, None)


def test_its_keys_are_taken_from_the_command_line_and_from_files(here):
    agent = settings_of("agent.bonus=2 agent.kind=my_ppo agent.sizes=[3]").agent
    assert (agent.name, agent.bonus, agent.sizes) == ("my_ppo", 2.0, (3,))
    (here / "mine/agent").mkdir(parents=True)
    (here / "mine/agent/own.yaml").write_text("kind: my_ppo\nbonus: 3\n")
    assert settings_of("-cd mine agent=own").agent.bonus == 3
    assert settings_of("-cd mine agent=own agent.bonus=${agent.epochs}").agent.bonus == 4


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("agent.kind=my_ppo agent.bonsu=1", "Did you mean agent.bonus"),
        ("agent.kind=my_ppo agent.bonus=-1", "at least 0"),
        ("agent.kind=my_ppo agent.sizes=a", "a list"),
        ("agent.kind=my_ppo agent.double=true", "is a setting of dqn"),
        ("agent.kind=my_ppo recipe=paper env=pong", "no recipe=paper for my_ppo"),
        ("agent.kind=my_ppo agent.family=nothing", "the families are"),
        ("agent=ppo agent.bonus=1", "Unknown setting agent.bonus"),
        ("agent.kind=my_pop", "no module 'my_pop'"),
        ("agent.kind=json", "whose SETTINGS"),
    ],
)
def test_its_keys_are_checked(words, message):
    with pytest.raises(RlrefError, match=message):
        settings_of(words)


def test_a_forgotten_decorator_is_named(here):
    file = here / "my_ppo/__init__.py"
    file.write_text(file.read_text().replace("@dataclass(frozen=True)", ""))
    with pytest.raises(RlrefError, match="needs @dataclass"):
        settings_of("agent.kind=my_ppo")


def test_it_has_its_defaults_or_a_familys_recipe():
    plain = settings_of("agent.kind=my_dqn env=pong")
    assert (plain.agent.lr, plain.env.frame_stack) == (type(plain.agent).lr, 4)
    for family in ("dqn", "rainbow"):
        own, built_in = (
            settings_of(f"agent.kind={kind} agent.family={family} env=pong")
            for kind in ("my_dqn", "dqn")
        )
        assert (own.storage, own.agent.lr) == (built_in.storage, built_in.agent.lr)
        assert own.agent.lr != plain.agent.lr


def test_saved_files_import_it_only_when_trusted(here, monkeypatch):
    rlref.train([*TINY, "agent.kind=my_ppo", "agent.bonus=2", "run_dir=a"])
    assert rlref.load_policy("a").agent.bonus == 2
    monkeypatch.setattr(trust, "_file", lambda: here / "another user's list")
    del sys.modules["my_ppo"]
    for attempt in (lambda: rlref.load_policy("a"), lambda: rlref.train(["resume=a"])):
        with pytest.raises(RlrefError, match="trust_code"):
            attempt()
    with pytest.raises(RlrefError, match=r'agent\.kind: "my_ppo" in the folder'):
        rlref.train([*TINY, "run_dir=a"])
    assert "my_ppo" not in sys.modules

    assert rlref.load_policy("a", trust_code=True).agent.bonus == 2
    assert rlref.train(["resume=a", "trust_code=true", "total_steps=32"]).steps == 32
    with pytest.raises(RlrefError, match=r"agent\.bonus: 2\.0 in the folder"):
        rlref.train(["resume=a", "agent.kind=my_ppo", "agent.bonus=3"])


def test_a_files_sweep_over_its_key(command, here):
    (here / "study.yaml").write_text("hydra: {sweeper: {params: {agent.bonus: '1,2'}}}\n")
    status, output = command("train", "-m", "-cn", "study", *TINY, "agent.kind=my_ppo", "run_dir=x")
    assert (status, statuses(output)) == (0, ["finished"] * 2)
    configs = [yaml.safe_load((f / "config.yaml").read_text()) for f in run_folders(here / "x")]
    assert {config["agent"]["bonus"] for config in configs} == {1, 2}


def test_it_reaches_a_launchers_workers(here):
    words = ["agent.kind=my_ppo", "agent.bonus=1,2", "hydra/launcher=joblib"]
    status, output = run("train", "-m", *TINY, *words, "hydra.launcher.n_jobs=2", cwd=here)
    assert (status, statuses(output)) == (0, ["finished"] * 2), output
