"""Every release must resume and evaluate the committed runs of each format.

Nothing here needs bit-exactness, which another processor or version of torch does not give.
"""

import json
import shutil

import pytest

import rlref
from tests.runs.harness import checkpoints, resume, rows
from tests.support import ROOT

FIXTURES = ROOT / "tests" / "fixtures"
RUNS = [
    "format-1/replay",
    "format-1/rollout",
    "format-2/replay",
    "format-2/rollout",
    "format-2/pqn",
]


@pytest.fixture(params=RUNS)
def old_run(request, tmp_path):
    return shutil.copytree(FIXTURES / request.param, tmp_path / request.param)


def test_it_resumes(old_run):
    before = rows(old_run)
    result = resume(old_run)
    assert (result.status, result.steps) == ("finished", 200)
    assert result.summary["resumed_from_step"] == 110
    assert result.summary["updates"] == (21 if old_run.name == "replay" else 25)
    assert rows(old_run)[: len(before)] == before
    assert [row["step"] for row in rows(old_run, "eval/return")] == [100, 200]


def test_its_policies_mean_what_they_did(old_run):
    values = json.loads((FIXTURES / old_run.parent.name / "values.json").read_text())
    for path in (old_run, checkpoints(old_run)[-1]):
        policy = rlref.load_policy(path)
        for obs, value in values[old_run.name]:
            assert policy.value(obs) == pytest.approx(value, rel=1e-4, abs=1e-5)


def test_it_evaluates(old_run):
    scores = rlref.evaluate([f"checkpoint={old_run / 'best.safetensors'}", "episodes=2"])
    assert scores["returns"] == scores["lengths"]  # CartPole pays 1 a step
    assert len(scores["returns"]) == 2 and min(scores["returns"]) >= 8
