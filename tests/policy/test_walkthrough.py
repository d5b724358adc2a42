"""Runs the code blocks of docs/your-own-env.md, in order, in an empty folder."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

from rlref.app.cli import main
from tests.support import ROOT, with_quick_defaults

WITHOUT_RLREF = (
    "import runpy, sys; sys.modules.update(rlref=None, torch=None, gymnasium=None); "
    "runpy.run_path(sys.argv[1])"
)


def test_from_a_new_env_file_to_onnx_without_rlref(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    page, names = (ROOT / "docs/your-own-env.md").read_text(), {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.S):
        if file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
        elif language == "python":
            exec(code, names)
        elif (words := shlex.split(code.replace("\\\n", "")))[0] == "rlref":
            command, *rest = words[1:]
            assert (
                main([command, *(with_quick_defaults(rest) if command == "train" else rest)]) == 0
            )
        else:
            printed = subprocess.check_output([sys.executable, "-c", WITHOUT_RLREF, words[1]])

    assert "Ready to train.\n" in capsys.readouterr().out
    assert (
        json.loads(Path("scores.json").read_text())["mean"] > -40
    )  # constant power gets -60 at best
    cold, warm = map(float, printed.split())
    assert 1400 < cold <= 2000 and 0 <= warm < 400
    expected = names["policy"].act([names["cold"], names["warm"]])[:, 0]
    assert abs(expected - [cold, warm]).max() <= 1
