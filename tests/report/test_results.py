import pytest

from rlref.report.discovery import load_runs
from rlref.report.flags import all_flags
from rlref.report.tables import comparison_table, score_table


def test_the_numbers_of_a_row(make_run, analysed):
    for seed, score in enumerate([100, 200, 300]):
        make_run(f"dqn{seed}", seed=seed, score=score)
        make_run(f"ppo{seed}", agent="ppo", seed=seed, score=score + 150)
    (task,) = analysed("150")
    assert score_table(task).rows == [
        ["ppo", "3", "350.0", "[101.6, 598.4]", "350.0", "3/3", "500", "0.83"],
        ["dqn", "3", "200.0", "[-48.4, 448.4]", "200.0", "2/3", "800", "1.33"],
    ]
    assert comparison_table(task).rows == [["ppo", "dqn", "0.89", "0.200"]]
    assert all_flags(task) == []


@pytest.mark.parametrize(
    ("status", "flag"),
    [
        ("failed", "failed at step 400 (The loss is NaN); left out."),
        ("interrupted", "interrupted at step 400; left out."),
        (None, "still running or killed, at step 400; left out."),
    ],
)
def test_unfinished_runs_are_flagged_and_not_averaged(make_run, analysed, status, flag):
    make_run("a", seed=1, score=10)
    make_run("b", seed=2, score=20)
    make_run("c", seed=3, score=900, steps=400, status=status)
    (task,) = analysed("500")
    row = score_table(task).rows[0]
    assert (row[1], row[2], row[5]) == ("2 of 3", "15.00", "0/2")
    assert all_flags(task) == [f"dqn: c: {flag}"]


@pytest.mark.parametrize(
    ("name", "text", "flag"),
    [
        ("run.json", '{"format": 999}', "written by a newer rlref"),
        ("run.json", "{", "cannot read run.json"),
        ("config.yaml", "a: [", "cannot read config.yaml (not valid YAML)"),
        ("config.yaml", "a: !!python/name:os.getcwd", "not valid YAML"),
        ("config.yaml", "", "no settings in it"),
        ("config.yaml", "agent: 3", "gives no seed"),
        ("summary.json", "[]", "cannot read summary.json"),
        ("summary.json", '{"status": "finished", "eval_return": NaN}', "without a finite"),
    ],
)
def test_broken_files_are_flagged(tmp_path, make_run, analysed, name, text, flag):
    make_run("good", seed=1, score=10)
    (make_run("bad", seed=2) / name).write_text(text)
    (task,) = analysed()
    assert task.ranking[0].scores == [10]
    assert any(
        flag in line and "bad: " in line for line in load_runs(tmp_path)[1] + all_flags(task)
    )


def test_a_cut_log_keeps_its_score_but_gives_no_time(make_run, analysed):
    path = make_run("a") / "metrics.jsonl"
    path.write_bytes(path.read_bytes()[:500])
    (task,) = analysed("5")
    assert (task.ranking[0].mean, task.ranking[0].time_to(task.threshold)[1]) == (100, None)
    assert "skipped 1 broken line" in all_flags(task)[0]
    assert "its log ends at step 100 of 1,000" in all_flags(task)[1]


def test_early_stops_and_unequal_budgets_are_flagged(make_run, analysed):
    make_run("a", seed=1, steps=400, settings={"stop_at_return": 100})
    make_run("b", seed=2, steps=800, settings={"stop_at_return": 100})
    make_run("c", agent="ppo", steps=2000, settings={"total_steps": 2000})
    (task,) = analysed()
    flags = "\n".join(all_flags(task))
    assert "total_steps differs (1000, 2000)" in flags
    assert "unequal length (400 to 800 steps)" in flags
    assert "stop_at_return ended 2 of 2 seeds early" in flags
    assert "all 2 seeds scored the same" in flags
    assert (task.ranking[0].interval, task.ranking[0].time_to(task.threshold)[1]) == (None, 600)


def test_the_search_skips_hidden_folders_and_survives_links(tmp_path, make_run):
    for name in ("a", "a/wandb/files", ".sweeps/b"):
        make_run(name)
    (tmp_path / "circle").symlink_to(tmp_path)
    (tmp_path / "latest").symlink_to(tmp_path / "a")
    for root in (tmp_path, tmp_path / "a"):
        runs, unreadable = load_runs(root)
        assert ([run.name for run in runs], unreadable) == (["a"], [])


@pytest.mark.parametrize(
    ("settings", "arguments", "score", "source"),
    [
        ({}, ["cartpole=7", "3"], 7, "--threshold"),
        ({}, ["CartPole-v1=-8", "cartpole=7"], -8, "--threshold"),
        ({"stop_at_return": 50}, ["3"], 3, "--threshold"),
        ({"stop_at_return": 0}, [], 0, "stop_at_return"),
        ({}, [], 475, "Gymnasium"),
        ({"env.id": "not_installed:Mine-v0"}, [], 90.3, "90% of the way"),
    ],
)
def test_where_the_threshold_comes_from(make_run, analysed, settings, arguments, score, source):
    make_run("a", settings=settings)
    threshold = analysed(*arguments)[0].threshold
    assert threshold.score == score
    assert source in threshold.source
