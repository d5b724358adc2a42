import pytest

from rlref.report.flags import all_flags


def labels(task):
    return [variant.label for variant in task.variants]


def test_labels_name_only_what_differs_within_an_agent(make_run, analysed):
    make_run("a", settings={"agent.batch_size": 128})
    make_run("b", settings={"agent.batch_size": 32})
    make_run("c", agent="ppo", settings={"agent.epochs": 4, "agent.lr": 0.1})
    make_run("d", settings={"env.id": "Acrobot-v1", "agent.batch_size": 8})
    acrobot, cartpole = analysed()
    assert labels(acrobot) == ["dqn"]
    assert labels(cartpole) == ["dqn agent.batch_size=32", "dqn agent.batch_size=128", "ppo"]


def test_seeds_hardware_and_env_labels_do_not_split_a_variant(make_run, analysed):
    make_run("a", seed=1, settings={"threads": 1, "env.max_episode_steps": None})
    make_run("deep/er/b", seed=2, settings={"threads": 4, "env.name": "gym", "wandb.mode": "x"})
    (task,) = analysed()
    assert [[run.config["seed"] for run in v.runs] for v in task.variants] == [[1, 2]]


def test_a_key_that_one_variant_omits_tells_them_apart(make_run, analysed):
    make_run("a")
    make_run("b", settings={"storage.alpha": 0.5})
    assert labels(analysed()[0]) == ["dqn", "dqn storage.alpha=0.5"]


def test_many_differences_shrink_to_the_telling_ones(make_run, analysed):
    for name, recipe, size in [("a", "fast", 1), ("b", "paper", 2)]:
        make_run(name, settings={"recipe": recipe, "agent.x": size, "agent.y": size, "z": size})
    (task,) = analysed()
    assert labels(task) == ["dqn recipe=fast (+3 more)", "dqn recipe=paper (+3 more)"]
    assert task.variants[1].differences == "agent.x=2 agent.y=2 recipe=paper z=2"


@pytest.mark.parametrize(
    ("key", "value", "label"),
    [
        ("env.id", "Other-v0", "Other-v0"),
        ("env.game", "pong", "pong"),
        ("env.kwargs", {"g": 2}, "CartPole-v1 env.kwargs={g:2}"),
        ("env.eval_kwargs", {"wind": True}, "CartPole-v1 env.eval_kwargs={wind:true}"),
        ("env.wrappers", ["m:W"], "CartPole-v1 env.wrappers=[m:W]"),
        ("env.max_episode_steps", 50, "CartPole-v1 env.max_episode_steps=50"),
        ("eval.max_episode_steps", 50, "CartPole-v1 eval.max_episode_steps=50"),
        ("env.sticky_action_prob", 0.25, "CartPole-v1 env.sticky_action_prob=0.25"),
    ],
)
def test_different_tasks_are_never_pooled(make_run, analysed, key, value, label):
    make_run("a", seed=1, score=10)
    make_run("b", seed=2, score=99, settings={key: value})
    means = {task.label: task.ranking[0].mean for task in analysed()}
    assert means == {"CartPole-v1": 10, label: 99}


def test_a_repeated_seed_counts_once_and_not_by_its_best_score(make_run, analysed):
    make_run("a", status="interrupted")
    make_run("b", score=10)
    make_run("c", score=99)
    (task,) = analysed()
    assert task.ranking[0].scores == [10]
    assert "dqn: c: repeats seed 1 of b; not counted twice." in all_flags(task)
