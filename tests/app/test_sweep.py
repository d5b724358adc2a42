"""Sweeps in this process: folders, repeats, failures, memory and the awkward moments to stop."""

import csv
import gc
import math
import re
import shlex
import signal
import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.experimental.callback import Callback
from hydra.plugins.sweeper import Sweeper

from rlref.runs import build
from rlref.runs.checkpoints import Checkpoints
from rlref.settings import trust
from rlref.sweeps import sweep
from rlref.sweeps.job import Outcome, SweepJob, Task
from tests.app.sweeping import run_folders, statuses, summary, sweep_words, weights


@pytest.fixture
def run_sweep(command):
    return lambda words: command(*sweep_words(words))


def test_repeating_skips_what_is_done_and_a_new_seed_runs_alone(run_sweep, here):
    status, output = run_sweep("experiment=trial seed=1,2")
    assert (status, statuses(output)) == (0, ["finished"] * 2)
    first = run_folders(here / "runs/trial")
    assert [folder.name[:-8] for folder in first] == ["dqn-cued-seed1-", "dqn-cued-seed2-"]
    assert weights(first[0]) != weights(first[1])
    written = [(folder / "policy.safetensors").stat().st_mtime_ns for folder in first]

    status, output = run_sweep("experiment=trial seed=1,2,3 log.every_steps=100")
    assert (status, statuses(output)) == (0, ["already finished"] * 2 + ["finished"])
    assert [(folder / "policy.safetensors").stat().st_mtime_ns for folder in first] == written
    visible = [path for path in (here / "runs/trial").iterdir() if path.name[0] != "."]
    assert len(visible) == 3
    assert "To compare: rlref report runs/trial" in output


@pytest.mark.parametrize(
    ("words", "patterns"),
    [
        ("run_dir=out", ["out/dqn-cued-seed1-*", "out/dqn-cued-seed2-*"]),
        ("hydra.sweep.dir=out experiment=x", ["out/dqn-cued-seed1-*", "out/dqn-cued-seed2-*"]),
        ("run_dir=${oc.env:NO_SUCH_NAME,out}", ["out/dqn-cued-seed1-*", "out/dqn-cued-seed2-*"]),
        ("run_dir=out/${agent.name}-${seed}", ["out/dqn-1", "out/dqn-2"]),
        ("run_dir=out/${hydra:job.num}", ["out/0", "out/1"]),
        ("run_dir=a,b seed=1", ["a", "b"]),
        ("experiment=a,b seed=1", ["runs/a/dqn-cued-seed1-*", "runs/b/dqn-cued-seed1-*"]),
        ("", ["runs/*-sweep/dqn-cued-seed1-*", "runs/*-sweep/dqn-cued-seed2-*"]),
    ],
)
def test_folders(run_sweep, here, words, patterns):
    seeds = "" if "seed=" in words else "seed=1,2"
    status, output = run_sweep(f"{words} {seeds} total_steps=40")
    assert status == 0, output
    found = sorted(path.parent.relative_to(here) for path in here.rglob("run.json"))
    assert len(found) == 2 and all(map(type(here).match, found, patterns))
    assert all(".sweeps" in path.parts for path in here.rglob("multirun.yaml"))


def test_the_report_reads_a_real_sweep(run_sweep, command, here):
    run_sweep("experiment=x seed=1,2 agent.double=false,true total_steps=40")
    assert command("report", "runs/x", "--no-figures")[0] == 0
    table = list(csv.DictReader((here / "runs/x/report/table.csv").read_text().splitlines()))
    assert {(row["variant"], row["seeds"], row["seeds_left_out"]) for row in table} == {
        (f"dqn agent.double={value}", "2", "0") for value in ("false", "true")
    }


def test_two_jobs_never_share_a_folder(run_sweep):
    status, output = run_sweep("run_dir=out/${agent.name} seed=1,2 total_steps=40")
    assert (status, statuses(output)) == (1, ["finished", "failed"])
    assert "Put every swept key in it" in output


def test_the_same_run_under_two_names_is_trained_once(run_sweep, here):
    status, output = run_sweep("experiment=x agent=dqn,noisy_dqn agent.noisy=true total_steps=40")
    assert (status, statuses(output)) == (0, ["finished", "duplicate"])
    assert len(run_folders(here / "runs/x")) == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("seed=1,2 agent.lr=-1", "agent.lr=-1.0 is out of range"),
        ("seed=1,2 agent.lrr=1", "Did you mean agent.lr?"),
        ("agent=dqn,pppo", "Did you mean ppo?"),
        ("seed=1,2 hydra.sweep.subdir=x", "put the swept keys in run_dir"),
        ("seed=1,2 hydra.job.chdir=true", "Leave hydra.job.chdir out"),
        ("seed=1,2 run_dir=a hydra.sweep.dir=b", "Give one"),
        ("seed=1,2 run_dir=/dev/null/a", "/dev/null/a"),
        ("seed=1,2 hydra/launcher=joblib hydra.launcher.njobs=2", "hydra.launcher.njobs"),
        ("seed=1,2 hydra/launcher=submitit_local hydra.launcher.nodes=2", "one process"),
        ("seed=1,2 hydra/launcher=slurm", "There is no sbatch here"),
        ("agent.lr=interval(0.1,0.2)", "does not support"),
    ],
)
def test_a_bad_sweep_gets_one_message_and_leaves_nothing(
    run_sweep, here, monkeypatch, words, message
):
    monkeypatch.setenv("PATH", "")
    status, output = run_sweep(f"experiment=x {words}")
    assert status == 1 and message in output and len(output.splitlines()) == 1, output
    assert not list(here.iterdir())


@pytest.mark.parametrize(("launcher", "extra"), [("joblib", "joblib"), ("slurm", "slurm")])
def test_a_missing_launcher_names_its_extra(run_sweep, monkeypatch, launcher, extra):
    Plugins.instance()  # a plugin is present by having stored its config
    for name in ("joblib.yaml", "submitit_slurm.yaml"):
        monkeypatch.delitem(ConfigStore.instance().repo["hydra"]["launcher"], name)
    status, output = run_sweep(f"seed=1,2 hydra/launcher={launcher}")
    assert status == 1 and f"pip install '.[{extra}]'" in output


@pytest.mark.parametrize("name", ["slurm", "submitit_slurm"])
def test_slurm_is_set_up_to_requeue(command, name):
    _, output = command("train", "-m", "seed=1,2", f"hydra/launcher={name}", "--cfg", "hydra")
    launcher = yaml.safe_load(output)["hydra"]["launcher"]
    assert launcher["_target_"].endswith("SlurmLauncher")
    assert launcher["max_num_timeout"] > 0 and launcher["additional_parameters"]["requeue"]


def test_each_job_frees_its_storage_before_the_next_even_if_it_fails(run_sweep, monkeypatch):
    made, alive_at_start, make_storage = [], [], build.make_storage

    def watched(*arguments):
        alive_at_start.append(sum(storage() is not None for storage in made))
        made.append(weakref.ref(storage := make_storage(*arguments)))
        return storage

    monkeypatch.setattr(build, "make_storage", watched)
    gc.disable()
    try:
        status, output = run_sweep("env.kwargs.fault=raise,none,exit,none seed=1 total_steps=80")
    finally:
        gc.enable()
    assert (status, statuses(output)) == (1, ["failed", "finished", "failed", "duplicate"])
    assert alive_at_start == [0, 0, 0]


def test_the_sweeper_gets_each_final_score(run_sweep, here, monkeypatch):
    (basic,) = [s for s in Plugins.instance().discover(Sweeper) if s.__name__ == "BasicSweeper"]
    returned, original = [], basic.sweep
    monkeypatch.setattr(basic, "sweep", lambda *a, **k: returned.extend(original(*a, **k)))
    for _ in ("trained", "found finished"):
        run_sweep("experiment=x agent.gamma=2,0.9 total_steps=40 hydra.sweeper.max_batch_size=1")
        scores = [result.return_value for batch in returned for result in batch]
        assert scores == [-math.inf, summary(run_folders(here / "runs/x")[0])["eval_return"]]
        returned.clear()


@pytest.mark.parametrize("moment", ["during the last save", "between jobs"])
def test_a_signal_is_not_lost(run_sweep, command, here, monkeypatch, moment):
    owner, name = (Checkpoints, "save") if "save" in moment else (sweep.Sweep, "_announce")
    original = getattr(owner, name)

    def interrupted(self, first, *rest):
        evaluated = owner is Checkpoints and rest[0]["history"]["evaluated_step"]
        if evaluated or (owner is sweep.Sweep and first.outcome.status == "finished"):
            signal.raise_signal(signal.SIGINT)
        return original(self, first, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, interrupted)
        status, output = run_sweep("seed=1,2 total_steps=40")
    assert (status, statuses(output)) == (130, ["finished", "not started"])

    # With no experiment, the suggested command has to name the folder that was made.
    words = shlex.split(output.split("To do what is left: ")[1].splitlines()[0])
    status, output = command(*words[words.index("train") :])
    assert (status, statuses(output)) == (0, ["already finished", "finished"])


def test_a_sweep_can_live_in_the_users_own_files(command, here):
    (here / "mine/agent").mkdir(parents=True)
    (here / "mine/agent/wide.yaml").write_text("defaults: [double_dqn]\nname: wide\n")
    (here / "mine/study.yaml").write_text(
        "experiment: study\nagent: wide\n"
        "hydra:\n  mode: MULTIRUN\n  sweeper:\n    params:\n      seed: range(1,3)\n"
    )
    words = [word for word in sweep_words("total_steps=40") if word not in ("-m", "agent=dqn")]
    status, output = command(*words, "--config-dir", "mine", "--config-name", "study")
    assert (status, statuses(output)) == (0, ["finished"] * 2)
    config = yaml.safe_load((run_folders(here / "runs/study")[1] / "config.yaml").read_text())
    assert (config["seed"], config["agent"]["name"], config["agent"]["double"]) == (2, "wide", True)

    status, output = command(*words, "--config-name", "mine/study.yaml", "seed=2")
    assert (status, statuses(output)) == (0, ["already finished"])


class Recorder(Callback):
    def on_multirun_start(self, config, **kwargs):
        print("callback: start")

    def on_job_end(self, config, job_return, **kwargs):
        print("callback: job")

    def on_multirun_end(self, config, **kwargs):
        print("callback: end")


def test_hydras_callbacks_are_called(run_sweep):
    """`Callbacks` is the one class that rlref takes from Hydra's private modules."""
    word = "+hydra.callbacks.mine._target_=tests.app.test_sweep.Recorder"
    _, output = run_sweep(f"seed=1,2 total_steps=40 {word}")
    assert re.findall(r"callback: (\w+)", output) == ["start", "job", "job", "end"]


def test_a_job_on_another_machine_gets_the_code_that_the_user_has_named(here, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(here / "login-node"))
    trust.remember(["my_envs:Maze"])
    task = Task(here)
    monkeypatch.setenv("XDG_STATE_HOME", str(here / "compute-node"))
    assert "my_envs:Maze" not in trust.named()
    monkeypatch.setattr(Task, "_train", lambda *_: Outcome("finished"))
    task.run_apart(SweepJob(1, "", []))
    assert "my_envs:Maze" in trust.named()


def test_wandbs_stop_button_ends_that_job_alone(command, monkeypatch):
    pressed = []

    def logger(*arguments):
        if not pressed:
            pressed.append(arguments[-1]())
        return nullcontext(SimpleNamespace(log=lambda step, row: None))

    monkeypatch.setattr("rlref.runs.run.WandbLogger", logger)
    words = sweep_words("seed=1,2 experiment=a wandb.mode=offline")
    status, output = command(*words)
    assert (status, statuses(output)) == (1, ["interrupted", "finished"])
    assert "Stopped by wandb's Stop button" in output and "To do what is left" in output
    assert statuses(command(*words)[1]) == ["finished", "already finished"]
