"""The ways into a run folder: continuing, extending, starting from weights, and being refused."""

import json
import shutil

import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

import rlref
from rlref import RlrefError
from rlref.policy.loading import read_policy_file
from tests.runs.harness import (
    DQN,
    PPO,
    ROLLOUT,
    assert_same_run,
    at_step,
    checkpoints,
    contents,
    resume,
    rewrite_member,
    rows,
    stop_at,
    train,
)


def test_the_same_command_continues(stopped, unbroken):
    assert train(stopped, DQN).summary["resumed_from_step"] == 250
    assert_same_run(unbroken(DQN), stopped)


def test_a_moved_folder_continues_where_it_now_is(stopped, unbroken):
    moved = stopped.rename(stopped.with_name("new place [1], é"))
    assert resume(moved).run_dir == moved
    assert not stopped.exists()
    assert_same_run(unbroken(DQN), moved)


def test_a_finished_run_trains_nothing(finished, caplog):
    before = contents(finished)
    for result in (train(finished, DQN), resume(finished)):
        assert (result.status, result.steps) == ("finished", 400)
    assert caplog.text.count("is already finished") == 2
    assert contents(finished) == before


@pytest.mark.parametrize("way_in", ["resume", "run_dir"])
def test_a_larger_budget_extends_a_run(way_in, finished, caplog):
    before = (finished / "metrics.jsonl").read_bytes()
    if way_in == "resume":
        result = resume(finished, "total_steps=800")
    else:
        result = train(finished, f"{DQN} total_steps=800")
    assert (result.steps, result.summary["resumed_from_step"]) == (800, 400)
    assert "Extending the run from 400 to 800" in caplog.text and "50% of the way" in caplog.text
    assert (finished / "metrics.jsonl").read_bytes().startswith(before)
    assert [row["step"] for row in rows(finished, "eval/return")] == [400, 800]
    assert resume(finished).steps == 800


def test_the_schedules_stretch_as_announced(tmp_path):
    words = f"{PPO} agent.lr=0.01 agent.lr_end_fraction=0 log.every_steps=50"
    train(tmp_path, words)
    resume(tmp_path, "total_steps=800")
    lr = {row["step"]: row["train/lr"] for row in rows(tmp_path, "train/lr")}
    assert (lr[400], lr[450]) == pytest.approx((0.01 / 8, 0.01 / 2))


@pytest.mark.parametrize(
    ("change", "lines"),
    [
        ("seed=3 agent.hidden=[9]", ["seed: 0 in the folder, 3 now", "agent.hidden: [8] in"]),
        ("total_steps=300", ["total_steps: 400 in the folder, 300 now"]),
        ("storage.prioritized=true", ["storage.prioritized: false in the folder, true now"]),
        ("env=acrobot", ['env.id: "CartPole-v1" in the folder, "Acrobot-v1" now']),
    ],
)
def test_other_settings_are_refused_and_listed(change, lines, stopped):
    before = contents(stopped)
    for attempt in (
        lambda: train(stopped, f"{DQN} {change}"),
        lambda: resume(stopped, *change.split()),
    ):
        with pytest.raises(RlrefError, match="holds a run with other settings") as refusal:
            attempt()
        assert all(line in str(refusal.value) for line in lines)
    assert contents(stopped) == before


def test_another_algorithm_is_refused_in_one_line(stopped):
    with pytest.raises(RlrefError, match=r'settings:\n  agent.kind: "dqn".*"ppo" now\nChoose'):
        train(stopped, PPO)


def test_operational_settings_may_change(stopped, unbroken):
    changes = "log.every_steps=7 checkpoint.keep=1 eval.every_steps=50 eval.episodes=2 device=cpu"
    assert resume(stopped, *changes.split()).summary["exact"]
    np.testing.assert_equal(read_policy_file(stopped)[1], read_policy_file(unbroken(DQN))[1])
    assert len(checkpoints(stopped)) == 1
    assert [row["step"] for row in rows(stopped, "eval/return")] == [250, 300, 350, 400]


def test_an_edited_config_is_refused(stopped):
    config = stopped / "config.yaml"
    config.write_text(config.read_text().replace("seed: 0", "seed: 1"))
    with pytest.raises(RlrefError, match="seed: 0 in the checkpoint, 1 now"):
        resume(stopped)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.yaml", None, "config.yaml is missing"),
        ("config.yaml", "a: [", "config.yaml is damaged"),
        ("config.yaml", "", "config.yaml is damaged"),
        ("config.yaml", "agent: 3", "config.yaml is damaged"),
        ("run.json", None, "not a run of rlref"),
        ("run.json", "{", "run.json is damaged"),
        ("run.json", '{"format": "1"}', "run.json is damaged"),
        ("checkpoints", None, "its checkpoints are gone"),
    ],
)
def test_a_spoilt_folder_is_not_overwritten(name, content, message, stopped):
    path = stopped / name
    if content is not None:
        path.write_text(content)
    else:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    before = contents(stopped)
    with pytest.raises(RlrefError, match=message):
        train(stopped, DQN)
    with pytest.raises(RlrefError):
        resume(stopped)
    assert contents(stopped) == before


def test_resume_needs_a_run(tmp_path):
    with pytest.raises(RlrefError, match="is not a run folder"):
        resume(tmp_path / "nothing")
    assert not (tmp_path / "nothing").exists()


def test_a_newer_run_folder(stopped):
    (stopped / "run.json").write_text(json.dumps({"format": 4}))
    for attempt in (resume, rlref.load_policy, lambda folder: train(folder, DQN)):
        with pytest.raises(RlrefError, match=r"format 4, from a newer rlref.*Upgrade"):
            attempt(stopped)


def test_a_newer_checkpoint_is_not_taken_for_a_damaged_one(stopped):
    newest = checkpoints(stopped)[-1]
    rewrite_member(newest, "state.json", lambda text: text.replace(b'"format": 3', b'"format": 4'))
    with pytest.raises(RlrefError, match="format 4, from a newer rlref"):
        resume(stopped)
    assert newest.exists()


def test_a_newer_policy_file(stopped):
    file = stopped / "policy.safetensors"
    file.write_bytes(file.read_bytes().replace(b'format\\": 3', b'format\\": 4'))
    with pytest.raises(RlrefError, match="format 4, from a newer rlref"):
        rlref.load_policy(file)


def test_init_from_starts_a_new_run_from_the_weights(finished, tmp_path):
    seen = {}

    def look(trainer):
        seen.update({k: v.numpy().copy() for k, v in trainer.agent.network.state_dict().items()})

    words = f"{DQN} seed=5 init_from={finished / 'best.safetensors'}"
    with at_step(20, look):
        result = train(tmp_path / "whole", words)
    np.testing.assert_equal(seen, read_policy_file(finished / "best.safetensors")[1])
    assert (result.steps, result.summary["resumed_from_step"]) == (400, 0)

    stop_at(130, tmp_path / "broken", words)
    shutil.rmtree(finished)
    resume(tmp_path / "broken")
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.parametrize("words", [PPO, f"{DQN} agent.hidden=[9]", f"{DQN} env=acrobot"])
def test_weights_that_do_not_fit_leave_no_folder(words, finished, tmp_path):
    with pytest.raises(RlrefError, match="does not fit this run"):
        train(tmp_path / "new", f"{words} init_from={finished}")
    assert not (tmp_path / "new").exists()


def test_a_run_from_a_factory_needs_it_again(tmp_path, caplog):
    stop_at(30, tmp_path, f"agent=ppo {ROLLOUT} total_steps=100", env_factory=CartPoleEnv)
    assert f"rlref.train(['resume={tmp_path}'], env_factory=...)" in caplog.text
    with pytest.raises(RlrefError, match="Pass it again"):
        resume(tmp_path)
    assert resume(tmp_path, env_factory=CartPoleEnv).summary["exact"]
