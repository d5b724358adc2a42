import json

import numpy as np
import pytest

import rlref
from rlref.app.cli import main
from rlref.errors import NonFiniteError, RlrefError
from rlref.policy.evaluation import evaluation_env
from tests.envs.support import ATARI, maker_of
from tests.envs.test_check import LateNaN
from tests.envs.toys import Cue
from tests.policy.support import cue, random_policy, saved
from tests.support import train


def evaluate(path, words="", env_factory=None):
    return rlref.evaluate([f"checkpoint={path}", *words.split()], env_factory)


def test_the_scores_are_those_of_a_plain_loop_over_the_stated_seeds(tmp_path, capsys):
    path, output = saved(random_policy("env=lunarlander"), tmp_path), tmp_path / "new/scores.json"
    assert main(["evaluate", f"checkpoint={path}", "episodes=3", f"output={output}"]) == 0
    result, policy = json.loads(output.read_text()), rlref.load_policy(path)
    env, episodes = policy.make_env(), []
    for seed in result["protocol"]["seeds"]:
        obs, rewards, over = env.reset(seed=seed)[0], [], False
        while not over:
            obs, reward, terminated, truncated, _ = env.step(policy.act(obs))
            rewards.append(float(reward))
            over = terminated or truncated
        episodes.append(rewards)
    returns = list(map(sum, episodes))
    assert len(set(returns)) == 3
    assert result["returns"] == pytest.approx(returns)
    assert result["lengths"] == list(map(len, episodes))
    assert (result["mean"], result["std"]) == pytest.approx((np.mean(returns), np.std(returns)))
    assert result["truncated"] == 0 and result["protocol"]["action_mode"] == "deterministic"
    assert f"Mean {result['mean']:.6g}" in capsys.readouterr().out


def test_each_option_changes_the_games_and_each_is_repeatable(tmp_path):
    path = saved(random_policy("agent=ppo env=pendulum"), tmp_path)
    options = ["", "seed=1", "deterministic=false", "epsilon=0.5"]
    first, again = (
        [evaluate(path, f"episodes=2 max_episode_steps=20 {words}")["mean"] for words in options]
        for _ in range(2)
    )
    assert first == again and len(set(first)) == 4


@pytest.mark.parametrize(
    "env", ["env=breakout env.fire_on_start=false", "env=gym env.id=tests.toys:Endless"]
)
def test_a_policy_that_never_acts_returns_at_the_cap_and_says_so(env, tmp_path, capsys):
    path, output = saved(random_policy(env, spread=0), tmp_path), tmp_path / "scores.json"
    words = [f"checkpoint={path}", "episodes=1", "max_episode_steps=200", f"output={output}"]
    assert main(["evaluate", *words]) == 0  # with FIRE, Breakout is over in under 140 steps
    result = json.loads(output.read_text())
    assert (result["lengths"], result["truncated"]) == ([200], 1)
    printed = capsys.readouterr().out
    assert "over 1 episode of" in printed
    assert "Truncated: 1, by the env or at the cap of 200 steps" in printed


def test_the_cap_holds_in_training_and_travels_with_the_policy(tmp_path, caplog):
    tiny = "agent=ppo env.num_envs=1 storage.rollout_steps=8 total_steps=8"
    train(tmp_path, f"{tiny} env=gym env.id=tests.toys:Endless eval.max_episode_steps=30")
    assert "1 cut at" in caplog.text
    assert evaluate(tmp_path, "episodes=2")["lengths"] == [30, 30]


@pytest.mark.parametrize(
    ("settings", "asked", "cap"),
    [
        ({"id": "tests.toys:Endless"}, None, None),
        ({"id": "CliffWalking-v1"}, None, 10_000),
        ({"id": "tests.toys:Endless"}, 50_000, 50_000),
        ({"id": "CartPole-v1"}, None, 500),
        ({"id": "CartPole-v1"}, 9000, 500),
        ({"id": "CartPole-v1", "frame_skip": 4}, None, 125),
        ({"id": "CartPole-v1", "max_episode_steps": 700}, None, 700),
        ({"game": "pong", **ATARI}, None, 27_000),
        ({"game": "pong", "max_episode_steps": 1000, **ATARI}, 5000, 5000),
    ],
)
def test_where_the_cap_comes_from(settings, asked, cap):
    maker, found = evaluation_env(maker_of(**settings), asked)
    assert found == cap and maker.settings.max_episode_steps in (None, cap)


def test_atari_is_scored_on_a_whole_raw_game(tmp_path):
    path = saved(random_policy("env=atari env.game=qbert"), tmp_path)
    result = evaluate(path, "episodes=1 epsilon=1 sticky_action_prob=0.25")
    assert result["mean"] >= 50 and result["mean"] % 25 == 0
    assert result["lengths"][0] > 230 and result["truncated"] == 0  # a life lasts about 80 steps
    assert (result["protocol"]["sticky_action_prob"], result["protocol"]["noop_max"]) == (0.25, 30)


def test_a_bad_value_in_evaluation_is_named(tmp_path):
    path = saved(random_policy("env=gym env.id=tests.toys:Loop"), tmp_path)
    with pytest.raises(NonFiniteError, match=r"reward .* at step 4 of evaluation episode 0"):
        evaluate(path, env_factory=LateNaN)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("episodes=0", "at least 1"),
        ("episode=3", "Did you mean episodes"),
        ("deterministic=maybe", "true or false"),
        ("sticky_action_prob=0.25", "not an Atari game"),
        ("output=scores.txt", r"must end in \.json"),
        ("video=play.avi", r"must end in \.mp4 or \.gif"),
        ("checkpoint=nowhere", "does not exist"),
        ("checkpoint=null", "Say what to evaluate"),
    ],
)
def test_mistakes(words, message, tmp_path):
    with pytest.raises(RlrefError, match=message):
        evaluate(saved(random_policy(cue()), tmp_path), words)


@pytest.mark.parametrize(
    ("now", "name"), [(Cue("multi_binary"), "observations"), (Cue(takes="offset"), "actions")]
)
def test_an_env_that_has_changed_is_refused(now, name, tmp_path):
    with pytest.raises(RlrefError, match=f"{name} have changed"):
        evaluate(saved(random_policy(cue()), tmp_path), env_factory=lambda **_: now)
