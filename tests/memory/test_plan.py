"""The plan against the measured peak, and its refusals against the settings that they name."""

import os
import resource
import shutil
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch

from rlref.app import check
from rlref.core import StoragePlan
from rlref.errors import RlrefError
from rlref.memory import update_size
from rlref.memory.plan import GRAPH_WORKSPACE_BYTES
from rlref.networks.weights import weights_of
from rlref.plugins import import_object
from rlref.runs import spec as drawing
from rlref.runs.describe import require_fit
from rlref.runs.job import Job
from tests.memory import hungry
from tests.support import ROOT, settings_of, train, with_quick_defaults

MB, GB = 10**6, 10**9
WIDE = "env=gym env.id=tests.memory.hungry:Wide env.num_envs=2 eval.max_episode_steps=5"
HEAVY = "agent=ppo env=gym env.id=tests.memory.hungry:Heavy"
SEVEN_GB = f"agent=dqn {WIDE} storage.capacity=1_000_000 agent.batch_size=32 agent.hidden=[8]"
REPORT_PEAK = """
import sys, rlref
planned = rlref.train(sys.argv[1:]).summary["planned_peak_bytes"]
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(1024 * int(peak) / planned)
"""


def with_changes(words, changes):
    return " ".join({w.partition("=")[0]: w for w in f"{words} {changes}".split()}.values())


@pytest.fixture
def specify(tmp_path):
    def spec(words, parallel_jobs=1):
        settings = settings_of(" ".join(with_quick_defaults(words)))
        with ExitStack() as cleanup:
            job = Job(parallel_jobs=parallel_jobs)
            return drawing.specify(settings, job, tmp_path / "run", False, cleanup)

    return spec


@pytest.fixture
def refused(specify):
    """Checks that the run is refused, and that each remedy fits. Returns the message and them."""

    def message_and_remedies(words):
        with pytest.raises(RlrefError, match="does not fit") as refusal:
            require_fit(specify(words))
        message = str(refusal.value)
        remedies = [line.strip() for line in message.splitlines() if line.startswith("  ")]
        for remedy in remedies:
            require_fit(specify(with_changes(words, remedy)))
        return message, remedies

    return message_and_remedies


def keys_of(remedies):
    return [[word.partition("=")[0] for word in remedy.split()] for remedy in remedies]


@pytest.mark.parametrize(
    "words",
    [
        "agent=ppo env=cartpole env.num_envs=4 storage.rollout_steps=64 total_steps=512 "
        "agent.epochs=1 wandb.mode=offline",
        "agent=dqn env=pong env.num_envs=2 storage.compress=false storage.capacity=20_000 "
        "agent.torso=nature agent.hidden=[512] agent.batch_size=128 storage.warmup_steps=100 "
        "storage.steps_per_update=20 total_steps=200",
    ],
    ids=["vectors", "pixels"],
)
def test_the_measured_peak_is_close_to_the_plan(words, tmp_path):
    words = [*with_quick_defaults(words), "eval.max_episode_steps=5", f"run_dir={tmp_path}"]
    command, env = [sys.executable, "-c", REPORT_PEAK, *words], os.environ | {"PYTHONPATH": ROOT}
    output = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
    assert 0.8 <= float(output.splitlines()[-1]) <= 1.1


def test_a_7_gb_buffer_under_a_2_gb_job_limit(cgroups, refused, tmp_path):
    files = {"memory.max": 2 * GB, "memory.current": 300 * MB}
    cgroups("0::/", files | {"memory.stat": "active_file 0\ninactive_file 0"})
    message, remedies = refused(SEVEN_GB)
    assert "cgroup" in message and "The storage takes 7.4 GB" in message
    assert keys_of(remedies) == [["storage.capacity"], ["storage.max_bytes"]]
    assert 150_000 <= int(remedies[0].partition("=")[2]) < 230_000

    with pytest.raises(RlrefError, match=r"memory\.check=false"):
        train(tmp_path / "run", SEVEN_GB)
    assert not (tmp_path / "run" / "metrics.jsonl").exists()


def test_what_a_refusal_names_trains_to_the_end_under_that_limit(refused, rss, tmp_path):
    words = f"{SEVEN_GB} memory.limit_bytes={rss + 300 * MB} total_steps=100"
    words += " storage.warmup_steps=50"
    _, remedies = refused(words)
    assert train(tmp_path / "run", with_changes(words, remedies[0])).steps == 100


def test_one_option_overrides_the_refusal(specify):
    spec = specify(f"{SEVEN_GB} memory.limit_bytes=1GB memory.check=false")
    assert spec.plan.tightest.load > 7
    require_fit(spec)


def test_the_address_space_limit(refused, rss):
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + GB, before[1]))
    try:
        message, remedies = refused(SEVEN_GB)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
    assert "ulimit -v" in message and len(remedies) == 2


def test_the_disk_must_hold_the_checkpoints_that_the_run_will_write(refused, specify, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=500 * MB))
    words = with_changes(SEVEN_GB, "storage.capacity=20_000 checkpoint.keep=2")
    message, remedies = refused(f"{words} total_steps=100_000")
    assert "the disk, for 3 checkpoints" in message and "checkpoint.keep=1" in remedies
    require_fit(specify(f"{words} total_steps=1000"))
    # A checkpoint stops growing with the capacity once that is beyond the run's length.
    _, remedies = refused(with_changes(words, "storage.capacity=300_000 total_steps=20_000"))
    assert ["storage.capacity"] in keys_of(remedies)


def test_a_million_raw_colour_frames(refused, rss):
    message, remedies = refused(
        "agent=dqn env=gym env.id=ALE/Pong-v5 env.grayscale=false env.image_size=null "
        "env.num_envs=1 env.max_episode_steps=200 agent.batch_size=300 storage.capacity=1_000_000 "
        f"storage.compress=false total_steps=10_000 memory.limit_bytes={rss + 3 * GB}"
    )
    assert "The storage takes 105.9 GB" in message
    assert keys_of(remedies) == [["storage.capacity"], ["storage.max_bytes"]]


@pytest.mark.parametrize(
    ("words", "first_key"),
    [
        ("agent=ppo storage.rollout_steps=100_000 agent.batch_size=64", "storage.rollout_steps"),
        ("agent=dqn storage.capacity=100 agent.batch_size=100_000", "agent.batch_size"),
        ("agent=dqn storage.capacity=1_000_000 agent.batch_size=100_000", "storage.capacity"),
        (
            "agent=ppo storage.rollout_steps=50_000 agent.batch_size=100_000",
            "storage.rollout_steps",
        ),
    ],
)
def test_rollouts_and_batches_get_remedies_too(words, first_key, refused, rss):
    _, remedies = refused(f"{WIDE} {words} memory.limit_bytes={rss + 500 * MB}")
    assert [keys[0] for keys in keys_of(remedies)] == [first_key]


def test_no_remedy_is_named_when_none_would_fit(refused):
    message, remedies = refused(f"{SEVEN_GB} memory.limit_bytes=100MB")
    assert remedies == [] and "a higher limit" in message


SPACES = "env=gym env.id=tests.memory.hungry:Spacious env.kwargs="
PICTURE = "env=gym env.id=tests.memory.hungry:Static"


@pytest.fixture
def little_address_space():
    """What a refusal would wrongly allocate fails at once."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2 * GB, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.mark.parametrize(
    ("words", "cause", "remedy_keys"),
    [
        ("env.num_envs=10000000", "env.num_envs=10000000", ["env.num_envs"]),
        ("agent=c51 agent.atoms=100000000", "agent.atoms=100000000", ["agent.atoms"]),
        ("agent=iqn agent.atoms=100000000", "agent.atoms=100000000", ["agent.atoms"]),
        ("agent=qr_dqn agent.atoms=1e30", "agent.atoms=1000000000000000", ["agent.atoms"]),
        ("agent.hidden=[1000000,1000000]", "agent.hidden=[1000000,1000000]", ["agent.hidden"]),
        (f"{WIDE} agent.hidden=[100000]", "agent.hidden=[100000]", ["agent.hidden"]),
        (f"{PICTURE} agent.torso=[[900000,1,1]]", "agent.torso=[[900000,1,1]]", ["agent.torso"]),
        ("agent=dqn agent.batch_size=1e10", "agent.batch_size=10000000000", ["agent.batch_size"]),
        (f"{PICTURE} env.image_size=2000", "env.image_size=2000", []),
        (SPACES + "{states:1000000}", "the observation space's 1,000,001 inputs", []),
        (SPACES + "{options:1900000}", "the action space's 1,900,000 outputs", []),
        (SPACES + "{levers:1000000}", "the action space's 1,000,000 outputs", []),
    ],
)
def test_a_huge_size_is_refused_by_name_before_it_is_built(
    words, cause, remedy_keys, refused, little_address_space
):
    message, remedies = refused(words)
    assert cause in message.partition("mostly from")[2] and "ulimit -v" in message
    assert [keys[0] for keys in keys_of(remedies)] == remedy_keys


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (f"{PICTURE} env.image_size=100000", r"limit is 8,000,000\. Lower env\.image_size"),
        (f"{PICTURE} env.frame_stack=5000000", r"5,120,000,000 numbers.*env\.frame_stack"),
        ("env=pong env.frame_stack=1000000", r"7,056,000,000 numbers.*env\.frame_stack"),
        (SPACES + "{states:1000000000000}", "observation space has 1,000,000,000,000 options"),
        (SPACES + "{options:1000000000}", "action space has 1,000,000,000 options.*2,000,000"),
    ],
)
def test_a_space_past_its_stated_limit_is_refused(words, message, specify, little_address_space):
    with pytest.raises(RlrefError, match=message):
        specify(words)


def test_a_large_network_is_planned_as_if_built_and_then_gets_the_same_weights(
    specify, monkeypatch
):
    words = f"agent=rainbow {PICTURE}"
    built = specify(words)
    monkeypatch.setattr(update_size, "SMALL_NETWORK_NUMBERS", 0)
    traced = specify(words)
    assert traced.planner.size_of(traced.settings.agent) == built.planner.size_of(
        built.settings.agent
    )
    weights = [weights_of(spec.policy.network) for spec in (built, traced)]
    np.testing.assert_equal(*weights)


def test_a_large_torso_that_reads_its_own_weights_is_still_built(specify, monkeypatch):
    monkeypatch.setattr(update_size, "SMALL_NETWORK_NUMBERS", 0)
    network = specify("agent=dqn agent.torso=tests.memory.hungry:SelfScaling").policy.network
    assert network.body.torso.largest > 0


@pytest.mark.parametrize("workers", [False, True])
def test_envs_that_do_not_fit_are_refused_wherever_they_would_live(workers, specify, rss):
    hungry.Heavy.made = 0
    words = f"{HEAVY} env.num_envs=12 env.workers={workers} memory.limit_bytes={rss + 400 * MB}"
    with pytest.raises(RlrefError, match=r"(?s)from env\.num_envs=12\..*\n  env\.num_envs=[2-7]\n"):
        specify(words)
    assert hungry.Heavy.made <= 3  # one to identify the env, and two to measure it


def test_workers_are_in_the_plan_and_under_the_monitor(rss, tmp_path):
    settings = settings_of(
        " ".join(with_quick_defaults(f"{HEAVY} env.num_envs=3 env.workers=true"))
    )
    with ExitStack() as cleanup:
        spec = drawing.specify(settings, Job(), tmp_path, False, cleanup)
        assert 3 * 40 * MB < spec.plan.parts["env workers"] < 3 * 80 * MB
        # Room for the monitor's reserve of 50 MB and for some workers, but not for all three.
        limit = psutil.Process().memory_info().rss + 140 * MB
        spec.settings = replace(settings, memory=replace(settings.memory, limit_bytes=limit))
        assert "close to its limit" in spec.watch().look(1, 0)


def test_the_evaluations_own_envs_are_counted(specify):
    spec = specify(f"{HEAVY} env.num_envs=3")
    settings, planner = spec.settings, spec.planner
    many = replace(settings, eval=replace(settings.eval, episodes=50))
    extra = planner.plan(many).peak_bytes - planner.plan(settings).peak_bytes
    assert extra == pytest.approx(2 * 40 * MB, rel=0.1)


def test_parallel_jobs_share_the_machine(specify):
    budget = specify(SEVEN_GB, parallel_jobs=1000).plan.tightest
    assert "shared by 1000 jobs" in budget.name
    assert budget.allowed_bytes <= psutil.virtual_memory().total // 1000


@pytest.fixture
def on_card(monkeypatch, tmp_path):
    """Draws a run up for a faked card. Its replay takes 3 GB there, or 1 GB on the host."""

    def plan(run, *spaces):
        if run.storage.on_device:
            return StoragePlan(3 * GB, 3 * GB, 0, 0, 0, holds_all=run.storage.max_bytes == "auto")
        return StoragePlan(GB, 0, 0, 0, 0)

    def spec(words, free_bytes, reserved_bytes=0, allocated_bytes=0):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free_bytes, 80 * GB))
        monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: reserved_bytes)
        monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: allocated_bytes)
        settings = replace(settings_of(" ".join(with_quick_defaults(words))), device="cuda")
        storage = import_object(settings.storage.storage_class, "storage_class")
        monkeypatch.setattr(storage, "plan", plan)
        with ExitStack() as cleanup:
            return drawing.specify(settings, Job(), tmp_path, False, cleanup)

    monkeypatch.setattr(torch.nn.Module, "to", lambda module, *args, **kwargs: module)
    return spec


def test_on_a_gpu_the_batch_counts_against_the_gpu(on_card):
    plan = on_card(with_changes(SEVEN_GB, "agent.batch_size=20_000"), 100 * MB).plan
    assert plan.tightest.name == "GPU memory" and plan.tightest.needed_bytes > 2 * 20_000 * 7000
    assert plan.parts["batches"] == 0


@pytest.mark.parametrize(
    ("words", "free_bytes", "on_device"),
    [
        ("", 4 * GB, True),
        ("", 2 * GB, False),
        ("", 3100 * MB, False),  # no room would be left for the graphs
        ("storage.max_bytes=3GB", 4 * GB, False),  # its capacity would be cut
        ("storage.on_device=false", 4 * GB, False),
    ],
)
def test_auto_takes_the_card_only_if_all_fits_there(words, free_bytes, on_device, on_card):
    spec = on_card(f"agent=dqn {words}", free_bytes)
    require_fit(spec)
    assert spec.settings.storage.on_device is on_device
    assert spec.plan.parts["storage"] == (0 if on_device else GB)


@pytest.mark.parametrize(("allocated_bytes", "on_device"), [(0, True), (2 * GB, False)])
def test_what_an_earlier_job_left_in_torchs_cache_is_free(allocated_bytes, on_device, on_card):
    spec = on_card("agent=dqn", GB, reserved_bytes=3 * GB, allocated_bytes=allocated_bytes)
    assert spec.settings.storage.on_device is on_device


def test_the_graphs_pools_count_wherever_the_storage_is(on_card):
    host, card = (
        next(budget for budget in spec.plan.budgets if budget.name == "GPU memory").needed_bytes
        for spec in (on_card(f"agent=dqn storage.on_device={x}", 9 * GB) for x in ("false", "true"))
    )
    assert host == card - 3 * GB > GRAPH_WORKSPACE_BYTES


def test_a_storage_that_must_be_on_too_small_a_card_is_pointed_to_the_host(on_card):
    with pytest.raises(RlrefError, match=r"(?s)fit GPU memory.*\n  storage\.on_device=false\n"):
        require_fit(on_card("agent=dqn storage.on_device=true", 2 * GB))


def test_check_prints_the_plan_and_trains_nothing(capsys, tmp_path):
    words = f"agent=dqn env=cartpole storage.capacity=1_000_000 run_dir={tmp_path / 'run'}"
    assert check.main(with_quick_defaults(words)) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"Memory plan", "storage 66.0 MB"} <= set(lines)
    assert any(line.startswith("free RAM: needs") for line in lines)
    assert not (tmp_path / "run").exists()
