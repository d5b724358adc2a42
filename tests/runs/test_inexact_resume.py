"""What cannot be exact still works, stores nothing false, and says so."""

import pytest
import yaml

import rlref
from rlref.envs import journal
from tests.runs.envs import Refusing
from tests.runs.harness import (
    DQN,
    REPLAY,
    ROLLOUT,
    at_step,
    crash_at,
    resume,
    rewrite_member,
    rows,
    stop_at,
)
from tests.storage.streams import everything_in

CLOCK = "env=gym env.id=tests.runs.envs:Clock total_steps=100"


@pytest.mark.parametrize(
    ("restore", "reason"), [("replay", "gave other observations"), ("fresh", "env.restore=fresh")]
)
def test_no_replay_sample_crosses_the_gap(restore, reason, tmp_path, caplog):
    stop_at(48, tmp_path, f"agent=dqn {REPLAY} {CLOCK} env.restore={restore}")
    batches = []

    def take_all(trainer):
        batches.append(everything_in(trainer.storage))

    with at_step(100, take_all):
        result = resume(tmp_path, "agent.hidden=[8]")
    assert "not exact" in caplog.text and reason in caplog.text
    assert (result.status, result.summary["exact"]) == ("finished", False)

    (batch,) = batches
    assert (batch.obs[:, 0] == batch.next_obs[:, 0]).all()
    # Steps 46 and 47 were the third of their episodes: one reward each, and then a bootstrap.
    assert batch.next_obs[46:48, 1].tolist() == [3, 3]
    assert batch.reward[46:48].tolist() == [1, 1]
    assert (batch.discount[46:48] > 0).all()
    assert batch.obs[48:50, 1].tolist() == [0, 0]
    assert [row["episode/length"] for row in rows(tmp_path, "episode/length")] == [7] * 12


def test_a_rollout_is_cut_at_the_gap(tmp_path, monkeypatch):
    words, rollouts, learn = f"agent=ppo {ROLLOUT} {CLOCK}", [], rlref.PPO.update

    def watched(agent, rollout):
        names = ("obs", "next_obs", "terminated", "truncated")
        rollouts.append([getattr(rollout, x).unflatten(0, rollout.shape).clone() for x in names])
        return learn(agent, rollout)

    monkeypatch.setattr(rlref.PPO, "update", watched)
    stop_at(20, tmp_path, words)
    stop_at(50, tmp_path, words)
    [(obs, next_obs, terminated, truncated)] = rollouts
    assert truncated.nonzero()[:, 0].tolist() == [9, 9]
    assert not terminated[9].any()
    assert next_obs[9, :, 1].tolist() == [3, 3]
    assert obs[10, :, 1].tolist() == [0, 0]


def test_an_episode_that_outlasts_the_journal(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(journal, "MAX_STEPS", 20)
    init = journal.Journal.__init__
    monkeypatch.setattr(journal.Journal, "__init__", lambda self, *given: init(self, *given[:3], 5))
    stop_at(60, tmp_path, f"agent=ppo {ROLLOUT} env=gym env.id=tests.toys:Endless total_steps=100")
    assert not resume(tmp_path).summary["exact"]
    assert "outlasted the 20 actions" in caplog.text


def test_an_env_that_refuses_the_replay(tmp_path, monkeypatch, caplog):
    words = f"agent=ppo {ROLLOUT} env=gym env.id=tests.runs.envs:Refusing total_steps=100"
    stop_at(90, tmp_path, words)
    replay = journal.Journal.replay

    def replay_with_a_refusal(*arguments):
        Refusing.refusals = 1
        return replay(*arguments)

    monkeypatch.setattr(journal.Journal, "replay", replay_with_a_refusal)
    assert resume(tmp_path).status == "finished"
    assert "raised LookupError: no such move" in caplog.text


def test_another_thread_count_is_not_forgotten_after_a_kill(stopped, caplog):
    crash_at(260, stopped, f"{DQN} threads=2")
    assert "changes threads (1 to 2), so it is not bit-exact" in caplog.text
    result = resume(stopped)
    assert (result.summary["threads"], result.summary["exact"]) == (2, False)


def test_a_run_from_a_gpu_continues_on_the_cpu(stopped, caplog):
    def as_on_a_gpu(text):
        text = text.replace(b"device: cpu", b"device: cuda:63")
        return text.replace(b"precision: float32", b"precision: bf16")

    config = stopped / "config.yaml"
    config.write_bytes(as_on_a_gpu(config.read_bytes()))
    rewrite_member(max(stopped.glob("checkpoints/*")), "state.json", as_on_a_gpu)
    result = resume(stopped, "precision=float32", "device=cpu")
    assert "device (cuda:63 to cpu) and precision (bf16 to float32)" in caplog.text
    assert (result.status, result.summary["exact"]) == ("finished", False)
    assert yaml.safe_load(config.read_text())["device"] == "cpu"
