"""Loading a file calls nothing that the file names. Each callable here would write a marker."""

import io
import json
import os
import sys
from contextlib import suppress

import numpy as np
import pytest
import safetensors.numpy
import yaml

import rlref
from rlref import RlrefError
from rlref.policy.loading import read_policy_file
from tests.runs import envs
from tests.runs.harness import DQN, checkpoints, resume, rewrite_member, train

FUNCTION, CLASS = "tests.runs.envs:write_marker", "tests.runs.envs:WritesMarker"
CHANGES = {
    "agent": ("agent", "_target_", CLASS),
    "torso": ("agent", "torso", CLASS),
    "env-function": ("env", "id", FUNCTION),
    "env-library": ("env", "id", "os:system"),
    "env-preset": ("env", "id", "gymnasium:make"),
    "optimizer": ("agent", "optimizer", CLASS),
    "env-class": ("env", "id", CLASS),
    "wrapper": ("env", "wrappers", [{"_target_": CLASS}]),
    "wrapper-function": ("env", "wrappers", [FUNCTION]),
    "env-target": ("env", "_target_", FUNCTION),
    "env-argument": ("env", "kwargs", {"sutton_barto_reward": {"_target_": FUNCTION}}),
    "storage": ("storage", "_target_", FUNCTION),
}


@pytest.fixture(autouse=True)
def no_marker(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))  # other tests name that module
    yield
    assert not (tmp_path / "marker").exists()


def tamper_with_policy(file, section, key, value):
    description, weights = read_policy_file(file)
    description.setdefault(section, {})[key] = value
    file.write_bytes(safetensors.numpy.save(weights, {"rlref": json.dumps(description)}))


@pytest.mark.parametrize("target", [envs.write_marker, envs.WritesMarker])
def test_a_call_would_be_seen(target):
    target()
    os.remove("marker")


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_tampered_config(change, stopped):
    section, key, value = change
    config = yaml.safe_load((stopped / "config.yaml").read_text())
    config[section][key] = value
    (stopped / "config.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(RlrefError):
        resume(stopped)


def test_a_config_with_a_python_tag(stopped):
    with (stopped / "config.yaml").open("a") as config:
        config.write(f"seed: !!python/object/apply:{FUNCTION.replace(':', '.')} []\n")
    for attempt in (resume, lambda folder: train(folder, DQN)):
        with pytest.raises(RlrefError, match="is damaged"):
            attempt(stopped)


def test_a_config_cannot_vouch_for_itself(stopped):
    config = yaml.safe_load((stopped / "config.yaml").read_text())
    config["trust_code"], config["agent"]["_target_"] = True, CLASS
    (stopped / "config.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(RlrefError, match="add trust_code=true"):
        resume(stopped)


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_tampered_policy_file(change, finished):
    tamper_with_policy(finished / "policy.safetensors", *change)
    with suppress(RlrefError):
        rlref.load_policy(finished).make_env()
    with suppress(RlrefError):
        rlref.evaluate([f"checkpoint={finished}", "episodes=1"])


def test_a_pickle_in_a_checkpoint(stopped, caplog):
    class Payload:
        def __reduce__(self):
            return envs.write_marker, ()

    pickled = io.BytesIO()
    np.save(pickled, np.array([Payload()]), allow_pickle=True)
    member = "state/trainer/envs/journal/actions.npy"
    rewrite_member(checkpoints(stopped)[-1], member, lambda _: pickled.getvalue())
    assert resume(stopped).summary["resumed_from_step"] == 200
    assert "holds Python objects" in caplog.text


def test_acting_does_not_import_the_envs_module(finished, tmp_path, monkeypatch):
    (tmp_path / "env_with_effects.py").write_text("open('marker', 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    obs = np.full(4, 0.1, np.float32)
    action = rlref.load_policy(finished).act(obs)
    tamper_with_policy(finished / "policy.safetensors", "env", "id", "env_with_effects:Env")
    assert rlref.load_policy(finished).act(obs) == action
    assert "env_with_effects" not in sys.modules
