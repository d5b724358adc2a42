"""A subclass of an earlier release may have saved the agent's state under a key of its own."""

import json
import shutil

import rlref
from tests.runs.harness import checkpoints, resume, rewrite_member
from tests.support import ROOT


def test_it_resumes(tmp_path, monkeypatch):
    def nest(content):
        trainer = (tree := json.loads(content))["state"]["trainer"]
        trainer["agent"] = {"mine": {"count": 3}, "base": trainer["agent"]}
        return json.dumps(tree)

    old = shutil.copytree(ROOT / "tests/fixtures/format-1/replay", tmp_path / "old")
    rewrite_member(checkpoints(old)[-1], "state.json", nest)
    load = rlref.DQN.load_state_dict
    monkeypatch.setattr(rlref.DQN, "load_state_dict", lambda self, state: load(self, state["base"]))
    summary = resume(old).summary
    assert (summary["resumed_from_step"], summary["updates"]) == (110, 21)
