"""Scores across games."""

import csv

import numpy as np
import pytest

from rlref.app.cli import main
from rlref.envs.identify import playable_game
from rlref.report import aggregates
from rlref.report.baselines import ATARI_57, read_baselines

# Seeds by games. The expected values are those of rliable 1.2.0, from 20,000 resamples.
A = np.array([[.1, 1.4, .5, -.05], [.3, 2.2, .45, .02], [.25, .9, .8, .11], [.7, 3.1, .2, .02],
              [.15, 1.1, .65, .3]])  # fmt: skip
B = np.array([[.2, .8, .5, 0], [.05, 1.3, .3, .02], [.12, 1, .35, -.1], [.4, .6, .9, .05],
              [.1, 1.5, .1, .01]])  # fmt: skip
RLIABLE = {
    "median": (0.41, 0.29, 0.54),
    "iqm": (0.43, 0.302, 0.555),
    "mean": (0.66, 0.4825, 0.861),
    "optimality_gap": (0.53, 0.459, 0.597),
}


@pytest.mark.parametrize("name", RLIABLE)
def test_an_aggregate_is_rliables(name):
    found = aggregates.estimate(aggregates.STATISTICS[name], list(A.T))
    assert found.value == pytest.approx(RLIABLE[name][0])
    assert found[1:] == pytest.approx(RLIABLE[name][1:], abs=0.008)


def test_improvement_and_profile_are_rliables():
    chance = aggregates.estimate(aggregates.improvement, list(A.T), list(B.T))
    assert chance.value == pytest.approx(0.7)
    assert chance[1:] == pytest.approx((0.517, 0.863), abs=0.015)
    shares = aggregates.estimate(lambda x: aggregates.profile(x, np.array([0, 0.5, 1])), list(A.T))
    np.testing.assert_allclose(shares, [[0.95, 0.4, 0.2], [0.85, 0.3, 0.1], [1, 0.55, 0.25]])


def test_a_game_with_more_seeds_weighs_no_more():
    games = [np.zeros(2), np.ones(6)]
    assert [statistic(games) for statistic in aggregates.STATISTICS.values()] == pytest.approx(
        [0.5] * 4
    )


def test_the_shipped_games_have_the_names_that_runs_record():
    games = read_baselines(ATARI_57)
    assert len(games) == 57 and all(playable_game(name) == name for name in games)
    assert games["pong"].normalized(14.6) == 1 and games["qbert"].normalized(163.9) == 0


@pytest.fixture
def play(make_run):
    def make(agent, game, scores, **settings):
        settings = {key.replace("__", "."): value for key, value in settings.items()}
        name = f"{agent}-{game}-{'-'.join(map(str, settings.values()))}"
        settings |= {"env.game": game, "env.name": game, "env.id": None}
        return [
            make_run(f"{name}-{seed}", agent=agent, seed=seed, score=score, settings=settings)
            for seed, score in enumerate(scores)
        ]

    return make


@pytest.fixture
def report(tmp_path, capsys):
    def run(*words, status=0):
        figures = [] if "figures" in words else ["--no-figures"]
        words = [str(word) for word in words if word != "figures"]
        assert main(["report", str(tmp_path), *figures, *words]) == status
        return "".join(capsys.readouterr())

    return run


def table(folder, name):
    with (folder / "report" / name).open() as file:
        return list(csv.DictReader(file))


def means(folder):
    rows = table(folder, "aggregate.csv")
    return {row["variant"]: float(row["value"]) for row in rows if row["statistic"] == "mean"}


def test_the_files_and_figures(play, report, tmp_path):
    play("ppo", "boxing", [12.1, 24.1])
    play("ppo", "freeway", [0, 29.6])
    play("dqn", "boxing", [0.1, 6.1])
    play("dqn", "freeway", [0, 0])
    assert "Flags" not in report("figures").partition("Across games")[2]
    assert means(tmp_path) == pytest.approx({"ppo": 1, "dqn": 0.125})
    scores = table(tmp_path, "scores.csv")
    assert len(scores) == 8 and scores[3] == {
        "env": "boxing", "variant": "ppo", "seed": "1", "steps": "1000", "score": "24.1",
        "normalized": "2.0",
    }  # fmt: skip
    [pair] = table(tmp_path, "improvement.csv")
    assert (pair["a"], float(pair["probability_a_beats_b"])) == ("ppo", (1 + 0.75) / 2)
    drawn = {path.name for path in tmp_path.glob("report/games-*.png")}
    assert drawn == {"games-aggregates.png", "games-profile.png", "games-curves.png"}


@pytest.mark.parametrize(("at_the_end", "source"), [(False, "Evaluation"), (True, "Training")])
def test_each_game_gets_a_curve(at_the_end, source, play, report, monkeypatch):
    for folder in (*play("ppo", "boxing", [12]), *play("ppo", "freeway", [20])):
        *lines, last = (folder / "metrics.jsonl").read_text().splitlines(keepends=True)
        kept = [line for line in lines if not (at_the_end and "eval/" in line)]
        (folder / "metrics.jsonl").write_text("".join([*kept, last]))
    drawn = {}
    monkeypatch.setattr("rlref.report.figures.task_figures", lambda tasks: [])
    monkeypatch.setattr(
        "rlref.report.style.save", lambda figure, path, dpi: drawn.update({path.stem: figure})
    )
    report("figures")
    grid = drawn["games-curves"]
    assert grid.get_supylabel() == f"{source} return"
    assert [len(axes.lines[-1].get_xdata()) >= 10 for axes in grid.axes] == [True, True]


def test_a_missing_game_is_flagged_and_counts_for_nobody(play, report, tmp_path):
    for agent in ("ppo", "dqn"):
        play(agent, "boxing", [12.1])
        play(agent, "freeway", [29.6])
    play("ppo", "enduro", [0])
    play("pqn", "enduro", [0])
    output = report()
    assert "dqn: missing on enduro." in output
    assert "pqn: missing on boxing, freeway, so it has no aggregates." in output
    assert means(tmp_path) == pytest.approx({"ppo": 1, "dqn": 1})
    assert {row["low"] for row in table(tmp_path, "aggregate.csv")} == {""}  # one seed a game


def test_a_variant_is_followed_through_settings_that_differ_by_game(play, report, tmp_path):
    play("ppo", "boxing", [12.1], agent__lr=0.1, agent__gamma=0.9)
    play("ppo", "boxing", [0.1], agent__lr=0.2, agent__gamma=0.9)
    play("ppo", "freeway", [29.6], agent__lr=0.1, agent__gamma=0.5, env__sticky_action_prob=0.25)
    output = report()
    assert "lr=0.1: settings differ by game (env.sticky_action_prob, agent.gamma)" in output
    assert means(tmp_path) == pytest.approx({"ppo agent.lr=0.1": 1})


def test_two_protocols_of_one_game_are_not_two_games(play, report, tmp_path):
    for game, human in (("boxing", 12.1), ("freeway", 29.6)):
        play("ppo", game, [human], env__sticky_action_prob=0)
        play("ppo", game, [0.1 * (game == "boxing")], env__sticky_action_prob=0.25)
    report()
    assert means(tmp_path) == pytest.approx({"ppo": 1, "ppo env.sticky_action_prob=0.25": 0})


def test_an_evaluation_cut_at_the_cap_is_flagged(play, report):
    play("ppo", "freeway", [1])
    [folder] = play("ppo", "boxing", [1])
    with (folder / "metrics.jsonl").open("a") as log:
        log.write('{"step": 1000, "eval/return": 1, "eval/truncated": 2}\n')
    assert "cut at the cap on boxing." in report()


@pytest.fixture
def own_envs(make_run):
    make_run("a", score=260)
    make_run("b", score=-300, settings={"env.id": "Acrobot-v1", "env.name": "acrobot"})


def test_other_envs_are_normalised_only_from_a_file(own_envs, report, tmp_path):
    assert "Across games" not in report()
    assert [row["normalized"] for row in table(tmp_path, "scores.csv")] == ["", ""]
    file = tmp_path / "own.csv"
    file.write_bytes(b"\xef\xbb\xbfHuman, env ,random\r\n500,cartpole,20\r\n,,\r\n")
    file.write_bytes(file.read_bytes() + b"-100,Acrobot-v1,-500\r\n")
    report("--baselines", file)
    assert means(tmp_path) == pytest.approx({"dqn": 0.5})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_the_file_may_be_as_a_spreadsheet_saves_it(encoding, tmp_path):
    text = "env,random,human,note\r\ncartpole,20,500,joué deux fois\r\n"
    (tmp_path / "own.csv").write_bytes(text.encode(encoding))
    assert read_baselines(tmp_path / "own.csv") == {"cartpole": ("cartpole", 20, 500)}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "must begin with"),
        (b"env;random;human\ncartpole;1;2,500", "may mean 2500 or 2.5"),
        (b"env;random;human\ncartpole;1.5;2,5", "mixes decimal points and commas"),
        (bytes(range(256)), "must begin with"),
        (b"env,random,human\ncartpole,1,1,200", "a cell for each column"),
        (b"env,random,human\ncartpole,5,5", "above the random"),
        (b"env,random,human\ncartpole,nan,5", "'nan' for a score"),
        (b"env,random,human\ncartpole,1,5\nCartPole,1,6", "has a line already"),
        (b"env,random,human\ncartpol,1,5", "Did you mean cartpole?"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(content, cause, own_envs, report, tmp_path):
    (file := tmp_path / "own.csv").write_bytes(content)
    output = report("--baselines", file, status=1)
    assert cause in output and "own.csv" in output


@pytest.mark.parametrize(
    "text",
    [
        "env;random;human\ncartpole;-20,5;1.500,25\n",
        "env\trandom\thuman\ncartpole\t\N{MINUS SIGN}20.5\t1,500.25\n",
        "sep=;\nenv;random;human;\ncartpole;-20,5;1\N{NO-BREAK SPACE}500,25;\n",
        'Our scores\n\nenv, random, human\ncartpole, -2.05E1, "1,500.25"\n',
    ],
)
def test_the_file_may_come_from_any_country(text, tmp_path):
    (tmp_path / "own.csv").write_text(text, "utf-8")
    assert read_baselines(tmp_path / "own.csv") == {"cartpole": ("cartpole", -20.5, 1500.25)}


def test_two_versions_that_share_a_baseline_both_count(make_run, report, tmp_path):
    for version, score in enumerate((20, 60)):
        make_run(
            f"{version}", score=score, settings={"env.id": f"Game-v{version}", "env.name": "game"}
        )
    (tmp_path / "own.csv").write_text("env,random,human\ngame,0,100\n")
    report("--baselines", tmp_path / "own.csv")
    assert means(tmp_path) == pytest.approx({"dqn": 0.4})
