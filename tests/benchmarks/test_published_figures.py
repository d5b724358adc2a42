"""The tables in the docs are those of the committed data, and the data is of today's recipes."""

import importlib
import json

import pytest

from tests.support import ROOT, settings_of


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


def test_the_scores_are_those_of_the_data(benchmark):
    learning = benchmark("learning")
    assert learning.TABLE.findall(learning.PAGE.read_text()) == [learning.table()]


def test_no_recipe_has_changed_since_it_was_scored(benchmark):
    learning = benchmark("learning")
    scored = {(run["settings"], run["recipe"]) for run in learning.recorded()}
    assert scored == {(words, learning.recipe_fingerprint(words.split())) for words, _ in scored}


def test_a_changed_number_changes_the_fingerprint(benchmark):
    fingerprint = benchmark("learning").recipe_fingerprint
    assert fingerprint(["agent=dqn"]) != fingerprint(["agent=dqn", "agent.lr=0.123"])
    assert fingerprint(["agent=dqn"]) == fingerprint(["agent=dqn", "threads=3"])


def test_the_speeds_are_those_of_the_data(benchmark):
    speed = benchmark("speed")
    tables = speed.tables(json.loads(speed.DATA.read_text()))
    assert speed.TABLES.findall(speed.PAGE.read_text()) == [tables + "\n"]


def test_rlref_takes_the_words_of_each_speed_workload(benchmark):
    shared = benchmark("speed_workloads")
    for work in shared.WORKLOADS.values():
        settings = settings_of(" ".join(shared.rlref_words(work)))
        assert (settings.agent.batch_size, settings.agent.hidden) == (work.batch_size, work.hidden)
