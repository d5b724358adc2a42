"""Numbers from `info`, and the keys of a Dict."""

import csv

import numpy as np
import pytest

import rlref
from rlref import RlrefError
from rlref.app import cli
from tests.envs.real_world import Worker
from tests.runs import harness
from tests.runs.harness import ROLLOUT
from tests.support import rows, settings_of, train

PPO = f"agent=ppo {ROLLOUT} total_steps=100"
WORKER = f"{PPO} env=gym env.id=tests.envs.real_world:Worker eval.episodes=8"
KEYS = "env.info_keys=[cost,bonus]"
EXPECTED = {"cost": 4, "cost_sum": 10, "bonus": 7, "bonus_sum": 7}


@pytest.mark.parametrize("words", ["", "env.workers=true", "env.frame_skip=3"])
def test_last_values_sums_and_success(words, tmp_path):
    train(tmp_path, f"{WORKER} {KEYS} {words}")
    episodes, [evaluation] = rows(tmp_path, "episode/return"), rows(tmp_path, "eval/return")
    assert {row["episode/success"] for row in episodes} == {0, 1}
    for prefix, success, row in [("episode", "success", row) for row in episodes] + [
        ("eval", "success_rate", evaluation)
    ]:
        assert {name: row[f"{prefix}/{name}"] for name in EXPECTED} == EXPECTED
        assert row[f"{prefix}/{success}"] == row[f"{prefix}/return"]


def test_success_reaches_evaluate_and_the_report_unasked(tmp_path, capsys):
    train(tmp_path / "run", WORKER)
    scores = rlref.evaluate([f"checkpoint={tmp_path / 'run'}", "episodes=20"])
    assert 0 < scores["success_rate"] == scores["mean"] < 1
    assert cli.main(["report", str(tmp_path)]) == 0
    assert "success_rate" in capsys.readouterr().out
    [row] = csv.DictReader(next(tmp_path.rglob("table.csv")).read_text().splitlines())
    assert row["eval/success_rate"] == row["mean"]


def test_sums_survive_a_resume_in_mid_episode(tmp_path):
    harness.train(tmp_path / "whole", f"{WORKER} {KEYS}")
    harness.stop_at(38, tmp_path / "cut", f"{WORKER} {KEYS}")
    harness.resume(tmp_path / "cut")
    harness.assert_same_run(tmp_path / "whole", tmp_path / "cut")


class Reader(rlref.PPO):
    def observe(self, transition):
        next_obs = transition.next_obs
        assert np.array_equal(transition.info["cost"], next_obs[:, 0])
        assert np.array_equal(np.isnan(transition.info["bonus"]), next_obs[:, 0] != 2)
        Reader.has_read = True


def test_a_subclass_reads_them(tmp_path):
    train(tmp_path, f"{WORKER} {KEYS} agent._target_={__name__}:Reader")
    assert Reader.has_read


def test_mistakes(tmp_path, caplog):
    train(tmp_path / "typo", f"{WORKER} env.info_keys=[cots]")
    assert "cots, which no info held" in caplog.text
    with pytest.raises(RlrefError, match=r"info\['cost'\] is '1'.*one number"):
        train(tmp_path / "text", f"{PPO} {KEYS}", lambda: Worker(str))
    for keys in ("[return]", "[cost,cost_sum]"):
        with pytest.raises(RlrefError, match="already has a number of that name"):
            settings_of(f"{WORKER} env.info_keys={keys}")


def test_obs_keys(tmp_path):
    wordy = f"{PPO} env=gym env.id=tests.envs.real_world:Wordy"
    with pytest.raises(RlrefError, match=r"To leave note out.*env.obs_keys"):
        settings_of(wordy)
    with pytest.raises(RlrefError, match="has c, and the observation's keys are a, b, note"):
        settings_of(f"{wordy} env.obs_keys=[c]")
    policy = rlref.load_policy(train(tmp_path, f"{wordy} env.obs_keys=[b,a]").run_dir)
    assert list(policy.observation_space) == ["a", "b"]
    assert policy.act(policy.make_env().unwrapped.reset()[0]) in (0, 1)
