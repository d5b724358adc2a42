import pytest
from matplotlib.figure import Figure

from rlref.app.cli import main
from rlref.report.figures import task_figures
from rlref.report.fonts import make_legible
from rlref.report.single import plot_run


@pytest.mark.parametrize(("against", "end"), [("steps", 1000), ("time", 100 / 60)])
def test_the_mean_and_band_come_from_finished_seeds_only(make_run, analysed, against, end):
    for seed, score in enumerate([100, 200, 300]):
        make_run(f"{seed}", seed=seed, score=score)
    make_run("killed", seed=9, score=50, steps=400, status=None)
    figure = dict(task_figures(analysed("150")))[f"cartpole-v1-{against}"]
    for axes in figure.axes:
        *seeds, mean = axes.lines[:5]
        assert [line.get_linestyle() for line in seeds] == ["-", "-", "-", ":"]
        assert mean.get_xydata()[-1] == pytest.approx([end, 200], rel=0.011)
        band = axes.collections[0].get_paths()[0].vertices
        assert band[:, 1].max() == pytest.approx(448.4, rel=0.011)
        assert 300 < axes.get_ylim()[1] < 330
    assert figure.legends[0].get_texts()[0].get_text() == "dqn (n = 3 of 4)"


def test_every_variant_is_drawn_in_a_colour_of_its_own(make_run, analysed):
    for number in range(9):
        make_run(f"{number}", agent=f"agent{number}")
    drawn = dict(task_figures(analysed()))
    legends = [drawn[f"cartpole-v1{page}-steps"].legends[0] for page in ("", "-2")]
    assert [len({line.get_color() for line in legend.get_lines()}) for legend in legends] == [5, 4]


@pytest.mark.filterwarnings("error:Glyph")
def test_no_character_of_a_name_is_drawn_as_a_box(make_run, tmp_path):
    for game in ("迷路", "倉庫"):
        make_run(
            game, agent="エージェント\N{CIRCLED LATIN CAPITAL LETTER A}", settings={"env.id": game}
        )
    (tmp_path / "own.csv").write_text("env,random,human\n迷路,0,1\n倉庫,0,1\n", "utf-8")
    assert main(["report", str(tmp_path), f"--baselines={tmp_path}/own.csv"]) == 0
    assert (tmp_path / "report/迷路-steps.png").exists()
    plot_run(tmp_path / "迷路")


def test_another_installed_font_lends_a_character():
    figure, letter = Figure(), "\N{CIRCLED LATIN CAPITAL LETTER A}"  # STIX comes with matplotlib
    title = figure.suptitle(f"é{letter}\U0010fffd")
    make_legible(figure)
    assert title.get_text() == f"é{letter}[U+10FFFD]" and len(title.get_fontfamily()) == 3
