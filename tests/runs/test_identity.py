"""A run stays the same run when a release adds keys, or changes recipes and defaults."""

import copy
import json
import shutil
from pathlib import Path

import pytest
import yaml

import rlref
from rlref import RlrefError
from rlref.agents.dqn import DQNSettings
from rlref.envs.atari import why_not_native
from rlref.formats.keys import ADDED
from rlref.formats.upgrade import FORMAT
from rlref.runs import recipes
from rlref.runs.folder import RunFolder
from rlref.runs.job import planned_folder
from rlref.settings.identity import fingerprint, result_settings
from rlref.settings.kinds import agent_kinds
from rlref.settings.parsing import entries_for, flatten
from rlref.settings.rules import to_config
from tests.app.sweeping import run_folders, statuses
from tests.runs.harness import resume
from tests.support import ROOT, settings_of, with_quick_defaults

# As version 0.1.0 computed them.
RELEASED = {
    "agent=ppo env=cartpole seed=1": "94dba449",
    "agent=dqn env=cartpole seed=1 total_steps=10_000": "efbd6ac4",
    "agent=noisy_dqn env=acrobot": "d0ba1384",
    "agent=rainbow env=pong seed=2": "e5037ce4",
    "agent=c51 env=lunarlander": "604ea85e",
    "agent=qr_dqn env=qbert recipe=paper": "30fbe9c6",
    "agent=double_dqn env=pong recipe=paper storage.prioritized=true": "b738dbe4",
    "agent=ppo env=pong recipe=paper": "03b6598b",
    "agent=ppo env=pendulum env.workers=true": "e4e96e46",
    "agent=dqn env=gym env.id=FrozenLake-v1": "1d82e076",
    "agent=ppo env=pong stop_at_return=18": "d760bfd7",
}
TINY = with_quick_defaults("agent=dqn total_steps=32 storage.warmup_steps=16 agent.batch_size=4")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def identity(words):
    return result_settings(to_config(settings_of(words)))


def released_run(path):
    return shutil.copytree(ROOT / "tests/fixtures/format-1/replay", path)


def saved(folder):
    return flatten(yaml.safe_load((folder / "config.yaml").read_text()))


@pytest.fixture
def release(monkeypatch):
    """Changes a recipe's number and a default of the schema."""

    def change():
        files = copy.deepcopy(recipes._files())
        files["recipe/fast/dqn"]["cartpole"]["agent"]["lr"] = 0.0123
        monkeypatch.setattr(recipes, "_files", lambda: files)
        monkeypatch.setattr(entries_for(DQNSettings)["agent.optimizer_eps"], "default", 0.25)

    return change


@pytest.mark.parametrize("words", RELEASED)
def test_a_released_experiment_keeps_its_fingerprints(words, tmp_path):
    released_run(tmp_path / "runs/old/dqn-cartpole-seed0-00000000")
    assert fingerprint(identity(f"{words} experiment=old")) == RELEASED[words]


@pytest.mark.parametrize("kind", ["dqn", "ppo"])
def test_each_added_key_says_what_earlier_runs_did(kind):
    released = json.loads((ROOT / "rlref/formats/format_1_recipes.json").read_text())
    earlier = released[f"defaults/{kind}"] | ADDED
    entries = entries_for(agent_kinds()[kind])
    for name in entries.keys() - earlier.keys():  # it must belong to an added switch
        needs = entries[name].metadata.get("needs")
        assert needs and not needs.holds(earlier), f"list {name} in rlref/formats/keys.py"
    assert released[f"defaults/{kind}"].keys() <= entries.keys()


def test_a_file_that_lacks_an_added_key_means_its_earlier_value(tmp_path):
    old = released_run(tmp_path / "old")
    before = result_settings(saved(old))
    assert DQNSettings.boards and not rlref.load_policy(old).agent.boards
    resume(old)
    assert saved(old)["agent.boards"] is False and result_settings(saved(old)) == before
    assert json.loads((old / "run.json").read_text())["format"] == FORMAT


def test_a_released_config_starts_the_same_run_again():
    file = ROOT / "tests/fixtures/format-2/rollout/config.yaml"
    assert identity(f"--config-name {file} run_dir=new") == result_settings(
        RunFolder(file.parent).read_config()
    )


def test_an_earlier_experiment_finds_its_run_on_unequal_choices(tmp_path):
    words = "agent=ppo env=tests.formats.envs:UnequalChoices experiment=a"
    name = fingerprint(identity(words) | {"agent.ragged_actions": True})
    (old := Path(f"runs/a/ppo-unequalchoices-seed0-{name}")).mkdir(parents=True)
    assert planned_folder(settings_of(words)) == old


@pytest.mark.parametrize("fixture", ["format-1/replay", "format-2/replay"])
def test_a_users_torso_keeps_its_flat_board_in_an_earlier_experiment(fixture, tmp_path):
    words = "agent=ppo env=tests.formats.envs:Board experiment=a"
    own = f"{words} agent.torso=tests.formats.envs:FlatTorso"
    assert settings_of(own).agent.boards
    shutil.copytree(ROOT / "tests/fixtures" / fixture, tmp_path / "runs/a/dqn-cartpole-seed0-0")
    assert not settings_of(own).agent.boards
    assert settings_of(words).agent.boards == (fixture == "format-2/replay")


@pytest.mark.parametrize("place", ["run_dir=a", "experiment=a", "run_dir=a/${agent.gamma}"])
def test_a_repeated_command_goes_on_under_its_recipe(place, release, caplog):
    first = rlref.train([*TINY, place])
    assert "earlier recipe" not in caplog.text
    release()
    assert rlref.train([*TINY, place]) == first
    assert "begun under an earlier recipe" in caplog.text and "agent.lr" in caplog.text
    new = saved(rlref.train([*TINY, "experiment=b"]).run_dir)
    assert (new["agent.lr"], new["agent.optimizer_eps"]) == (0.0123, 0.25)


def test_a_key_typed_differently_is_still_another_run(release):
    first = rlref.train([*TINY, "experiment=a", "agent.lr=0.5"])
    release()
    assert rlref.train([*TINY, "experiment=a"]).run_dir != first.run_dir
    with pytest.raises(RlrefError, match=r"agent\.lr: 0\.5 in the folder"):
        rlref.train([*TINY, f"run_dir={first.run_dir}"])


@pytest.mark.parametrize("place", ["run_dir=runs/a", "experiment=a"])
def test_the_jobs_that_a_sweep_had_not_begun_get_its_recipe(place, release, tmp_path, caplog):
    from rlref.app.cli import main

    assert main(["train", "-m", *TINY, place, "agent.gamma=0.8"]) == 0
    release()
    assert main(["train", "-m", *TINY, place, "agent.gamma=0.8,0.9"]) == 0
    assert statuses("\n".join(caplog.messages)) == ["already finished", "finished"]
    rates = {saved(folder)["agent.lr"] for folder in run_folders(tmp_path / "runs/a")}
    assert len(rates) == 1 and rates != {0.0123}


@pytest.mark.parametrize("name", ["agent.torso", "agent._target_", "env.wrappers", None])
def test_a_recorded_recipe_names_no_strange_code(name):
    file = rlref.train([*TINY, "run_dir=a"]).run_dir / "run.json"
    content = json.loads(file.read_text())
    content["recipes"]["defaults/dqn"] = {name: "evil:Class"} if name else 3
    file.write_text(json.dumps(content))
    with pytest.raises(
        RlrefError, match="module evil, which you have never named" if name else "damaged"
    ):
        rlref.train([*TINY, "run_dir=a"])


@pytest.mark.parametrize(
    "words",
    [
        "env=cartpole",
        "env=pong",
        "env=pong env.native=false",
        "env=pong env.kwargs.full_action_space=true",
        "env=pong env.kwargs.mode=1",
        "env=pong env.wrappers=[gymnasium.wrappers:RecordEpisodeStatistics]",
    ],
)
def test_workers_count_where_they_replace_the_native_env(words):
    env = settings_of(words).env
    native = bool(env.native) and why_not_native(env) is None
    assert (identity(f"{words} env.workers=true") != identity(words)) == native


def test_evaluations_count_where_they_can_end_the_run(tmp_path):
    assert identity("eval.every_steps=50") == identity("")
    words = "stop_at_return=9 eval.every_steps=50"
    assert identity(words) != identity("stop_at_return=9")

    # The earliest folders have a fingerprint without this key.
    first = rlref.train([*TINY, "experiment=a", *words.split()]).run_dir
    earlier = result_settings(saved(first))
    del earlier["eval.every_steps"]
    old = first.rename(first.with_name(first.name[:-8] + fingerprint(earlier)))
    assert rlref.train([*TINY, "experiment=a", *words.split()]).run_dir == old
    assert rlref.train([*TINY, "experiment=a", *words.split(), "eval.every_steps=9"]).run_dir != old


def test_a_run_that_starts_from_a_flat_torso_gets_its_board_flat():
    old = ROOT / "tests/fixtures/format-2/features/torso-on-board"
    own = f"env={saved(old)['env.id']} agent.torso={saved(old)['agent.torso']}"
    assert not settings_of(f"agent=ppo {own} init_from={old}").agent.boards


def test_a_subclass_that_played_without_masks_goes_on_without_them(tmp_path):
    old = shutil.copytree(ROOT / "tests/fixtures/format-2/features/own-state", tmp_path / "old")
    config = yaml.safe_load((old / "config.yaml").read_text())
    masked = saved(ROOT / "tests/fixtures/format-2/features/masked-replay")["env.id"]
    config["env"]["id"] = masked
    (old / "config.yaml").write_text(yaml.safe_dump(config))
    words = f"agent=dqn env={masked} run_dir=old"
    assert settings_of(words).env.action_mask
    assert not settings_of(f"{words} agent._target_={config['agent']['_target_']}").env.action_mask

    # So does its run in an experiment, whichever run is the first there.
    plain = ROOT / "tests/fixtures/format-2/features/masked-replay"
    shutil.copytree(plain, tmp_path / "runs/study/dqn-a-seed0-0")
    shutil.copytree(old, tmp_path / "runs/study/dqn-b-seed1-0")
    words = f"agent=dqn env={masked} experiment=study"
    assert settings_of(words).env.action_mask
    assert not settings_of(f"{words} agent._target_={config['agent']['_target_']}").env.action_mask
