"""The code of docs/read-through.md and docs/extending.md."""

import ast
import re
import shlex
import shutil
import sys
import textwrap
from pathlib import Path

import pytest

import rlref
from rlref.app.cli import main
from tests.runs import harness
from tests.runs.harness import REPLAY, ROLLOUT
from tests.support import ROOT, rows, train, with_quick_defaults


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def blocks(page):
    return re.findall(r"```\w+\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


@pytest.mark.parametrize("block", blocks("read-through.md")[:-1], ids=lambda x: x.split()[1])
def test_the_excerpts_are_the_source(block):
    heading, _, code = block.partition("\n")
    source = (ROOT / heading.removeprefix("# ")).read_text()
    for passage in code.split("...\n"):
        indented = ("\n" + textwrap.indent(passage, " " * depth) for depth in range(0, 20, 4))
        assert any(lines in source for lines in indented), passage


def test_the_update_by_hand():
    exec(blocks("read-through.md")[-1], names := {})
    assert names["loss"].total > 0


@pytest.mark.parametrize("on_device", [False, True])
def test_the_subclass_changes_the_loss(on_device, caplog):
    code, command = blocks("extending.md")[:2]
    assert len(code.splitlines()) < 30
    Path("dqn_reg.py").write_text(code)
    words = [*shlex.split(command.replace("\\\n", ""))[2:], f"storage.on_device={on_device}"]
    values = []
    for change in ([], ["agent.kwargs.weight=1", "run_dir=runs/heavy"]):
        assert main(["train", *with_quick_defaults(words + change)]) == 0
        values.append(rows("runs/heavy" if change else "runs/reg", "train/penalty")[-1]["train/q"])
    assert values[1] < 0 < values[0]
    assert "eagerly" not in caplog.text


def imported_from_rlref(code):
    nodes = list(ast.walk(ast.parse(code)))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    return {module for module in modules if module.startswith("rlref")}


@pytest.mark.parametrize(
    ("index", "sizes", "sign"),
    [
        (2, ROLLOUT, "train/novelty"),
        (4, f"{REPLAY} agent.kwargs.every_updates=4", None),
        (6, REPLAY, "train/inverse_error"),
    ],
    ids=["rnd", "resets", "auxiliary-loss"],
)
def test_a_paper_works_with_masks_and_capture_and_resumes_exactly(index, sizes, sign, caplog):
    code, command = blocks("extending.md")[index : index + 2]
    assert len(code.splitlines()) < 60
    assert imported_from_rlref(code) == {"rlref"} and not re.search(r"\._[^_]", code)
    Path(code.split()[1]).write_text(code)
    _, _, agent, *_, own = command.split()
    plain = f"{agent} env=gym env.id=tests.envs.real_world:Strict total_steps=300"
    words = f"{plain} {own} {sizes} storage.on_device=true"  # that env raises at an illegal action

    harness.train("whole", words)
    harness.stop_at(124, "broken", words)
    harness.resume("broken")
    harness.assert_same_run("whole", "broken")
    assert "with action masks" in caplog.text and "eagerly" not in caplog.text
    if sign:
        errors = [row[sign] for row in rows("whole", sign)]
        assert sum(errors[-2:]) < sum(errors[:2])
    else:
        harness.train("plain", f"{plain} {REPLAY}")
        reset, kept = (
            rlref.load_policy(x).network.body.outputs[0].weight for x in ("whole", "plain")
        )
        assert reset.norm() < kept.norm() / 2


def test_a_copy_of_pqn_is_an_agent_of_ones_own():
    shutil.copytree(ROOT / "rlref/agents/pqn", "my_agent")
    code = "\n".join(file.read_text() for file in Path("my_agent").glob("*.py"))
    assert imported_from_rlref(code) == {"rlref"} and not re.search(r"\._[^_]", code)
    result = train("run", "agent.kind=my_agent agent.family=pqn agent.q_lambda=0.5 total_steps=512")
    assert result.summary["updates"] == 16
    assert type(rlref.load_policy("run", trust_code=True).network).__module__ == "my_agent.network"
