import csv

import pytest

from rlref.errors import RlrefError
from rlref.report.command import main
from rlref.report.csv_files import escape_csv
from rlref.report.formats import escape_latex, escape_markdown


def read_csv(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def test_a_whole_report_with_awkward_names(tmp_path, make_run, capsys):
    name = "=$\\bad{$|a_b\n100%"
    env = {"env.id": "../$\\x$"}
    for seed in (1, 2):
        make_run(f"a{seed}", agent=name, seed=seed, score=-10 * seed, settings=env)
        make_run(f"b{seed}", agent="_b", seed=seed, score=100 * seed, settings=env)
    (make_run("broken") / "config.yaml").unlink()
    assert main([str(tmp_path), "--threshold", "50"]) == 0

    out = tmp_path / "report"
    pictures = {f"x-{axis}.{kind}" for axis in ("steps", "time") for kind in ("png", "pdf")}
    tables = {"table.md", "table.tex", "table.csv"}
    others = {"comparisons.csv", "scores.csv"}
    assert {path.name for path in out.iterdir()} == pictures | tables | others
    assert b"/Type3" not in (out / "x-steps.pdf").read_bytes()
    for text in (capsys.readouterr().out, *((out / table).read_text() for table in tables)):
        assert "broken: cannot read config.yaml" in text
    best, worst, _ = read_csv(out / "table.csv")
    assert (best["variant"], best["mean"], best["steps_to_threshold"]) == ("_b", "150.0", "400.0")
    assert (worst["variant"], worst["mean"]) == ("'=$\\bad{$|a_b 100%", "-15.0")
    assert read_csv(out / "comparisons.csv")[0]["probability_a_beats_b"] == "1.0"
    latex = r"=\$\textbackslash{}bad\{\$\textbar{}a\_b 100\% & 2 & $-$15.0 &"
    assert latex in (out / "table.tex").read_text()
    assert r"| =\$\\bad{\$\|a_b 100% |" in (out / "table.md").read_text()


def test_a_sweep_that_has_only_just_started(tmp_path, make_run, capsys):
    make_run("runs/a", steps=0, status=None, settings={"env.id": "Mine-v0"})
    assert main([str(tmp_path / "runs"), "--out", str(tmp_path / "else/where")]) == 0
    assert "0 of 1" in capsys.readouterr().out
    assert read_csv(tmp_path / "else/where/table.csv")[0]["mean"] == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "nowhere is not a folder"),
        (["empty"], "no runs below empty"),
        (["newer"], "written by a newer rlref"),
        (["runs", "--threshold", "high"], "give a number"),
        (["runs", "--threshold", "nan"], "give a number"),
        (["runs", "--threshold", "cartpol=3"], "Did you mean cartpole"),
        (["runs", "--out", "runs/run.json"], "Choose another with --out"),
    ],
)
def test_mistakes_get_a_short_message(tmp_path, make_run, monkeypatch, arguments, message):
    make_run("runs")
    (make_run("newer") / "run.json").write_text('{"format": 999}')
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(RlrefError, match=message):
        main(arguments)


def test_escapes():
    assert [escape_csv(t) for t in ("+1", "-x", " @a", "a=1")] == ["'+1", "'-x", "' @a", "a=1"]
    assert escape_latex("[a]--&#~") == r"{[}a{]}-{}-\&\#\textasciitilde{}"
    assert escape_markdown("_a_b_ <i> [x](y)") == r"\_a_b\_ \<i\> \[x\](y)"


def test_tables_alone(tmp_path, make_run):
    make_run("a")
    assert main([str(tmp_path), "--no-figures"]) == 0
    assert {path.suffix for path in (tmp_path / "report").iterdir()} == {".md", ".tex", ".csv"}
