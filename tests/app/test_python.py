"""rlref from Python: settings as values, results, and the callback."""

import logging
import os
import pickle
import random
import re
from collections import deque
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml

import rlref
from rlref.overrides import as_overrides
from rlref.settings.other_names import OTHER_NAMES
from rlref.settings.parsing import all_keys
from tests.runs.harness import PPO, Crash, assert_same_run, crash_at, resume, saved_steps, summary
from tests.support import ROOT, rows, settings_of, with_quick_defaults

pytestmark = pytest.mark.usefixtures("command")
WORDS = with_quick_defaults(f"{PPO} log.every_steps=100")


def test_keywords_a_dict_and_words_give_one_run():
    small = {"wandb.mode": "disabled", "storage": {"rollout_steps": np.int64(25)}}
    by_keywords = rlref.train(
        small, agent="ppo", total_steps=2e2, stop_at_return=None, experiment="a b",
        **{"agent.hidden": (8, 4), "eval.episodes": 1, "agent.layer_norm": True},
    )  # fmt: skip
    by_words = rlref.train(
        "wandb.mode=disabled storage.rollout_steps=25 agent=ppo total_steps=200 'experiment=a b' "
        "agent.hidden=[8,4] eval.episodes=1 agent.layer_norm=true"
    )
    assert by_keywords == by_words and by_words.steps == 200


@pytest.mark.parametrize(
    "value",
    ["it's \\", "null", "007", "é, [x]", 1e-7, -3, None, False, [1, "a,b", [2.5]], {"n": {"m": 1}}],
)
def test_a_value_arrives_as_it_was_given(value):
    from rlref.app.api import settings_for
    from rlref.config.request import parse_request

    words = as_overrides({"agent._target_": "a:B", "agent.kwargs": {"x": value}}, {})
    found = settings_for(parse_request(words)).agent.kwargs["x"]
    assert found == value and type(found) is type(value)


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ({"env": gym.make}, "env_factory"),
        ({"agent": rlref.PPO}, "agent._target_"),
        ({"overrides": 3}, "keywords, a dict"),
        ({"callback": [print]}, "one function"),
        ({"quiet": True}, "Did you mean log.quiet?"),
        ({"n_steps": 5}, "Did you mean storage.rollout_steps?"),
        ({"agent.n_steps": 5}, "Did you mean storage.rollout_steps?"),
        ({"tensorboard_log": "tb"}, "Did you mean log.tensorboard?"),
    ],
)
def test_a_mistake_gets_its_hint(arguments, hint, here):
    with pytest.raises(rlref.RlrefError) as refusal:
        rlref.train(**arguments)
    assert hint in str(refusal.value) and not list(here.iterdir())


def test_the_other_libraries_names_lead_to_real_keys_and_are_on_their_page():
    page = (ROOT / "docs" / "from-sb3-and-cleanrl.md").read_text()
    assert set(OTHER_NAMES.values()) <= set(all_keys())
    assert [key for key in OTHER_NAMES.values() if key not in page] == []


def test_a_result_a_path_and_a_policy_score_alike(here):
    result = rlref.train(WORDS, run_dir=Path("my run"))
    policy = rlref.load_policy(result)
    subjects = [result, result.run_dir, "my run", policy, {"checkpoint": result}]
    scores = [rlref.evaluate(subject, episodes=3, seed=np.int64(2)) for subject in subjects]
    assert scores == [rlref.evaluate(["checkpoint=my run", "episodes=3", "seed=2"])] * 5
    other = rlref.evaluate(policy, env={"kwargs": {"sutton_barto_reward": True}}, episodes=1)
    assert other["mean"] <= 0 and policy.maker.settings.kwargs == {}
    assert result.history() == rows("my run")
    os.chdir(here.parent)
    assert rlref.evaluate(result, episodes=3, seed=2) == scores[0]
    with pytest.raises(rlref.RlrefError, match="a path or a policy"):
        rlref.evaluate(7)


def test_a_result_remembers_its_factory_and_still_pickles():
    words = [word for word in WORDS if word != "env=cartpole"]
    result = rlref.train(words, lambda: gym.make("Acrobot-v1"))
    assert rlref.evaluate(result, episodes=1)["protocol"]["env"] == "Acrobot-v1"
    assert pickle.loads(pickle.dumps(result)) == result


def test_the_callback_sees_each_row_and_changes_nothing():
    seen = []

    def watch(progress):
        obs = np.zeros(4, np.float32)
        progress.policy.act(obs, deterministic=False)
        rlref.evaluate(progress.policy, episodes=1)
        seen.append((progress.step, progress.metrics, progress.policy.value(obs)))

    watched = rlref.train(WORDS, callback=watch)
    assert_same_run(rlref.train(WORDS).run_dir, watched.run_dir)
    steps, metrics, values = zip(*seen, strict=True)
    assert steps == (100, 200, 300, 400) and len(set(values)) == 4
    assert ["eval/return" in each for each in metrics] == [False] * 3 + [True]
    first = [row for row in rows(watched, "episode/return") if row["step"] <= 100]
    assert metrics[0]["episode/return"] == np.mean([row["episode/return"] for row in first])
    assert values[-1] == rlref.load_policy(watched).value(np.zeros(4, np.float32))


def test_every_evaluation_reaches_it_with_a_periodic_row():
    seen = {}
    rlref.train(WORDS, eval={"every_steps": 150}, callback=lambda p: seen.update({p.step: p}))
    assert [step for step in seen if "eval/return" in seen[step].metrics] == [150, 300, 400]
    assert all("train/lr" in progress.metrics for progress in seen.values())
    with pytest.raises(rlref.RlrefError, match="only during"):
        seen[100].stop()


@pytest.mark.parametrize("episodes", [0, 1])
def test_it_logs_and_stops(episodes):
    def watch(progress):
        progress.log({"mine/x": torch.tensor(progress.step / 2)})
        if progress.step >= 200:
            progress.stop()

    result = rlref.train(WORDS, callback=watch, eval={"episodes": episodes})
    assert (result.status, result.steps, saved_steps(result)[-1]) == ("finished", 200, 200)
    assert (result.eval_return is not None) == bool(episodes)
    assert rows(result, "mine/x") == [{"step": 100, "mine/x": 50}, {"step": 200, "mine/x": 100}]
    assert rlref.train(resume=result).steps == 400


@pytest.mark.parametrize("numbers", [{"step": 1}, {"eval/return": 1}, {"x": "1"}, {"x": [1]}, 3])
def test_what_would_spoil_the_log_is_refused(numbers):
    with pytest.raises(rlref.RlrefError, match=r"progress\.log|already has"):
        rlref.train(WORDS, callback=lambda progress: progress.log(numbers))


@pytest.mark.parametrize("error", [ZeroDivisionError, SystemExit])
def test_a_callback_that_raises_loses_no_training(error):
    def fail(progress):
        if progress.step == 200:
            raise error

    with pytest.raises(error):
        rlref.train(WORDS, run_dir="run", callback=fail)
    assert saved_steps("run") == [200] and summary("run")["status"] == "failed"
    resume("run")
    assert_same_run(rlref.train(WORDS).run_dir, "run")


def test_quiet_lasts_for_the_run_and_lets_warnings_through(caplog):
    caplog.set_level(logging.INFO)
    rlref.train(with_quick_defaults("agent=dqn total_steps=8 log.quiet=true"))
    assert [record.levelname for record in caplog.records] == ["WARNING"]
    assert logging.getLogger("rlref").level == logging.INFO


def test_the_callers_random_state_is_left_as_it_was():
    def draws():
        return random.random(), np.random.rand(), float(torch.rand(()))

    def seed():
        random.seed(1), np.random.seed(1), torch.manual_seed(1)

    def factory():
        draws()
        return gym.make("CartPole-v1")

    seed()
    expected = draws()
    seed()
    rlref.evaluate(rlref.train([w for w in WORDS if w != "env=cartpole"], factory), episodes=1)
    assert draws() == expected


def test_wandb_agents_words():
    settings = settings_of(
        "--agent=ppo --agent.max_grad_norm=None --agent.shared=True --experiment=None "
        "--env.kwargs.sutton_barto_reward=True --eval={'episodes':3} --agent.lr=1e-05"
    )
    agent = settings.agent
    assert (agent.max_grad_norm, agent.shared, agent.lr) == (None, True, 1e-5)
    assert (settings.experiment, settings.eval.episodes) == (None, 3)
    assert settings_of("agent.max_grad_norm=None").agent.max_grad_norm is None


def test_a_list_with_spaces_as_wandb_writes_it(command):
    status, output = command("train", "--agent.hidden=[64, 32]", "--cfg=job")
    assert status == 0 and yaml.safe_load(output)["agent"]["hidden"] == [64, 32]


def killed_in_evaluation(monkeypatch, words, callback):
    """The run saves before its first and its last evaluation."""

    def crash(*_):
        raise Crash

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr("rlref.runs.evaluator.Evaluator.evaluate", crash)
        rlref.train(words, run_dir="run", callback=callback)


def test_its_state_and_its_rows_outlast_a_kill(monkeypatch):
    def watch(progress):
        recent = progress.state.setdefault("recent", deque(maxlen=9))
        recent.append(
            (progress.step, progress.metrics["train/lr"], progress.metrics["episode/count"])
        )
        progress.state[1, 2] = progress.state.get((1, 2), np.zeros(2)) + 1
        states.append(progress.state)

    words, states = [*WORDS, "eval.every_steps=200"], []
    rlref.train(words, callback=watch)
    unbroken = states[-1]
    killed_in_evaluation(monkeypatch, words, watch)
    rlref.train(words, run_dir="run", callback=watch)
    assert repr(states[-1]) == repr(unbroken) and len(unbroken["recent"]) == 4


def test_a_kill_does_not_forget_a_stop_and_a_finished_run_goes_on(monkeypatch):
    def watch(progress):
        progress.state["calls"] = calls = progress.state.get("calls", 0) + 1
        seen.append(calls)
        if calls == 2:
            progress.stop()

    seen = []
    killed_in_evaluation(monkeypatch, WORDS, watch)
    result = rlref.train(WORDS, run_dir="run", callback=watch)
    assert (result.steps, result.status, seen) == (200, "finished", [1, 2])
    assert result.eval_return is not None
    crash_at(250, "run", " ".join(WORDS))
    assert rlref.train(WORDS, run_dir="run", callback=watch).steps == 400 and seen == [1, 2, 3, 4]


def test_a_state_that_cannot_be_saved_is_refused_at_once():
    with pytest.raises(rlref.RlrefError, match=r"progress\.state\['f'\] is a builtin"):
        rlref.train(WORDS, run_dir="run", callback=lambda p: p.state.update(f=print))
    assert saved_steps("run") == [100]


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_the_manuals_callback_runs(agent):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    example = example.replace("5e4", "300").replace(
        '"ppo"', f'"{agent}", wandb={{"mode": "disabled"}}'
    )
    exec(example, {})
