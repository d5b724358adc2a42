import pytest

from tests.support import settings_of, train


@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        ("dqn", ("rmsprop", 2.5e-4, 50_000, 10_000, 0.1, 0.05)),
        ("double_dqn", ("rmsprop", 2.5e-4, 50_000, 30_000, 0.01, 0.01)),
        ("c51", ("adam", 2.5e-4, 50_000, 10_000, 0.01, 0.001)),
        ("qr_dqn", ("adam", 5e-5, 50_000, 10_000, 0.01, 0.001)),
        ("rainbow", ("adam", 6.25e-5, 20_000, 8000, 0, 0)),
    ],
)
def test_each_variant_gets_its_own_published_numbers(agent, expected):
    run = settings_of(f"agent={agent} env=pong recipe=paper")
    learning = (run.agent.optimizer, run.agent.lr, run.storage.warmup_steps)
    exploring = (run.agent.epsilon.end, run.eval.epsilon)
    assert (*learning, run.agent.target_every_steps, *exploring) == expected


@pytest.mark.parametrize(
    "words",
    [
        "agent=dqn storage.warmup_steps=12 storage.capacity=100",
        "agent=ppo env.num_envs=2 storage.rollout_steps=8 agent.epochs=1",
    ],
)
def test_the_paper_recipe_trains_the_nature_network(tmp_path, words):
    words += " env=pong recipe=paper total_steps=16 eval.max_episode_steps=2"
    summary = train(tmp_path, words).summary
    assert summary["updates"] == 1
    assert summary["parameters"] == 1_687_206 + 513 * ("ppo" in words)
