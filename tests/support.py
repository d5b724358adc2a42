"""Running rlref from tests, in this process or as a command."""

import json
import os
import subprocess
import sys
from pathlib import Path

import rlref
from rlref.app.api import settings_for
from rlref.config.request import parse_request

ROOT = Path(__file__).resolve().parents[1]
QUICK = "wandb.mode=disabled device=cpu threads=1 compile=false eval.every_steps=0 eval.episodes=1"


def with_quick_defaults(overrides):
    """The overrides, after those of QUICK that they do not set themselves."""
    overrides = overrides.split() if isinstance(overrides, str) else list(overrides)
    keys = {override.partition("=")[0] for override in overrides}
    return [quick for quick in QUICK.split() if quick.partition("=")[0] not in keys] + overrides


def settings_of(overrides, env_factory=None):
    return settings_for(parse_request(overrides.split()), env_factory)


def train(run_dir, overrides, env_factory=None):
    return rlref.train([*with_quick_defaults(overrides), f"run_dir={run_dir}"], env_factory)


def start(*arguments, cwd=ROOT, env=None, **options):
    """Starts `rlref ARGUMENTS` as a real process, with stderr joined to stdout."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | (env or {})
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
    command = [sys.executable, "-m", "rlref", *map(str, arguments)]
    return subprocess.Popen(command, cwd=cwd, env=environment, **options)


def run(*arguments, **options):
    """Runs `rlref ARGUMENTS` to its end. Returns its exit status and its output."""
    with start(*arguments, **options) as process:
        try:
            output, _ = process.communicate(timeout=300)
        finally:
            process.kill()
    return process.returncode, output


def rows(run_dir, key="step"):
    """The rows of metrics.jsonl that have this key."""
    lines = Path(run_dir, "metrics.jsonl").read_text().splitlines()
    return [row for row in map(json.loads, lines) if key in row]
