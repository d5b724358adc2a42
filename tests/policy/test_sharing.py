"""Policies from a stand-in for the Hugging Face Hub, and the folder that is uploaded to one."""

import json
import re
import shlex
import shutil
import sys
import threading
import zlib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import yaml
from huggingface_hub import ModelCard, constants

import rlref
from rlref import RlrefError
from rlref.app.cli import main
from rlref.app.export import main as export
from rlref.app.model_card import training_arguments
from rlref.policy.loading import read_policy_file
from rlref.settings.identity import result_settings
from rlref.settings.rules import to_config
from tests.runs.harness import PPO
from tests.support import rows, settings_of, train

ADDRESS = "hf://ada/pole/policy.safetensors"
CLONE = PPO.replace("=400", "=50 demos.steps=40 demos.max_updates=2")
OBS = np.full(4, 0.1, np.float32)


class Hub(BaseHTTPRequestHandler):
    """Serves the folder hub/OWNER/REPO/REVISION as that repository."""

    def do_HEAD(self):
        file = Path("hub" + self.path.replace("/resolve/", "/"))
        self.content = file.read_bytes() if file.is_file() else b""
        self.send_response(200 if file.is_file() else 404)
        if not file.is_file():
            missing = "EntryNotFound" if file.parent.is_dir() else "RepoNotFound"
            self.send_header("X-Error-Code", missing)
        self.send_header("X-Repo-Commit", version := f"{zlib.crc32(self.content):040x}")
        self.send_header("ETag", version)
        self.send_header("Content-Length", str(len(self.content)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.content)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(
        tmp_path_factory.mktemp("trained"), f"{PPO} seed=3 eval.seed=7 eval.every_steps=200"
    )


@pytest.fixture(autouse=True)
def repo(trained, tmp_path, monkeypatch):
    """The folder that is served as ada/pole. It begins as a copy of a run, as does `run`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    shutil.copytree(trained, "run")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield Path(shutil.copytree(trained, "hub/ada/pole/main"))
        server.shutdown()


@pytest.mark.slow
def test_an_exported_folder_serves_wherever_a_path_does(repo, trained, capsys):
    shutil.rmtree(repo)
    assert main(["export", "run", f"{repo}/"]) == 0
    assert sorted(x.name for x in repo.iterdir()) == [
        "README.md",
        "curve.png",
        "policy.safetensors",
    ]
    value = rlref.load_policy(trained).value(OBS)
    assert rlref.load_policy(ADDRESS).value(OBS) == rlref.load_policy(Path(ADDRESS)).value(OBS)
    assert rlref.load_policy(ADDRESS).value(OBS) == value != 0
    returns = rlref.evaluate(trained, episodes=2)["returns"]
    assert rlref.evaluate(ADDRESS, episodes=2)["returns"] == returns
    assert rlref.evaluate(f"checkpoint={ADDRESS} episodes=2")["returns"] == returns
    assert main(["evaluate", ADDRESS, "episodes=1"]) == 0
    here, there = (settings_of(f"{PPO} init_from={path}") for path in ("run", ADDRESS))
    assert here.init_weights == there.init_weights is not None
    assert train("further", f"{PPO} init_from={ADDRESS}").status == "finished"
    train("clone", f"{CLONE} demos.source={ADDRESS}")
    assert rows("clone", "demos/held_out_loss")


def test_a_revision_and_the_cache(repo, monkeypatch):
    repo.rename(repo.with_name("v1"))
    value = rlref.load_policy(pinned := ADDRESS.replace("pole", "pole@v1")).value(OBS)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert rlref.load_policy(pinned).value(OBS) == value
    with pytest.raises(RlrefError, match=r"Cannot fetch hf://ada/pole/policy.*offline"):
        rlref.load_policy(ADDRESS)


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("hf://ada/pole", "as in hf://ada/pole/policy.safetensors"),
        ("hf://ada", "OWNER/REPO/FILE"),
        ("hf://ada/pole/other.safetensors", "EntryNotFound"),
        ("hf://ada/other/policy.safetensors", "RepositoryNotFound"),
        ("hf://ada/pole/run.json", "hf://ada/pole/run.json is damaged, or is not a policy"),
    ],
)
def test_a_wrong_address(address, words, capsys):
    assert main(["export", address, "out.onnx"]) == 1
    error = capsys.readouterr().err.splitlines()[-1]
    assert error.startswith("Error: ") and words in error and len(error) < 400


def test_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(RlrefError, match=r"pip install .*\[hub\]"):
        rlref.load_policy(ADDRESS)


@pytest.mark.slow
def test_a_stable_baselines3_zip_is_called_one(repo):
    from stable_baselines3 import PPO

    PPO("MlpPolicy", "CartPole-v1", device="cpu").save(repo / "ppo.zip")
    for path in (repo / "ppo.zip", "hf://ada/pole/ppo.zip"):
        with pytest.raises(RlrefError, match=r"is a Stable-Baselines3 model.*from-sb3-and-cleanrl"):
            rlref.load_policy(path)


def test_the_card_has_the_score_and_a_command_that_gives_those_weights(trained):
    assert main(["export", "run", "shared/"]) == 0
    card = ModelCard.load("shared/README.md")
    assert card.data.pipeline_tag == "reinforcement-learning"
    assert f"**{trained.eval_return:.6g}**" in card.text and "flatters" not in card.text
    assert "    eval.max_episode_steps=30\n" in card.text and str(trained.run_dir) not in card.text
    assert "    eval.seed=7\n" in card.text
    words = shlex.split(re.findall(r"    rlref train (.*)", card.text)[0])
    assert train("again", words).eval_return == trained.eval_return
    assert read_policy_file("again")[0]["crc32"] == read_policy_file("shared")[0]["crc32"]

    assert main(["export", "run/best.safetensors", "best/"]) == 0
    assert "flatters" in Path("best/README.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        "agent=rainbow env=pong recipe=paper agent.noisy=false stop_at_return=18",
        "agent=dqn agent.target_tau=0.1 env=Taxi-v4 env.action_mask=false env.kwargs.is_rainy=true",
        "agent=ppo env=cartpole env.wrappers=[rlref.examples.hidden_state:NoVelocity]",
        "example=file_cache",
        "agent=noisy_dqn env=cartpole",
        "agent=noisy_dqn env=cartpole agent.epsilon.start=1",
        "agent=noisy_dqn env=cartpole agent.epsilon.end=0",
        "agent=rainbow env=pong agent.epsilon.start=0",
    ],
)
def test_the_command_gives_the_same_settings(words):
    config = to_config(settings_of(words))
    again = to_config(settings_of(" ".join(training_arguments(config))))
    assert result_settings(again) == result_settings(config)


def test_an_export_overwrites_nothing(capsys):
    assert main(["export", "run", "shared/"]) == main(["export", "run", "shared"]) == 0
    Path("README.md").write_text("Mine")
    assert main(["export", "run", "./"]) == 1
    assert Path("README.md").read_text() == "Mine" and not Path("policy.safetensors").exists()
    Path("run/summary.json").unlink()
    assert main(["export", "run", "other/"]) == 1
    assert "is not a finished run" in capsys.readouterr().err


REFUSAL = r"module theirs.*trust_code=true"
# Each place where a stranger's files can name a module, and what would need it.
PLACES = {
    "env": ("env", "id", "theirs:Thing", {"make_env", "evaluate", "resume"}),
    "wrapper": ("env", "wrappers", ["theirs:Thing"], {"make_env", "evaluate", "resume"}),
    "train-wrapper": ("env", "train_wrappers", ["theirs:Thing"], {"resume"}),
    "agent-kind": ("agent", "kind", "theirs", {"act", "evaluate", "card", "resume"}),
    "agent-class": ("agent", "_target_", "theirs:Thing", {"resume"}),
    "torso": ("agent", "torso", "theirs:Thing", {"act", "evaluate", "onnx", "resume"}),
    "optimiser": ("agent", "optimizer", "theirs:Thing", {"resume"}),
    "baseline": ("eval", "baselines", ["theirs:thing"], {"resume"}),
    "demonstrator": ("demos", "source", "theirs:thing", set()),  # a resume has imitated already
}


@pytest.mark.slow
@pytest.mark.parametrize(("section", "key", "value", "needs"), PLACES.values(), ids=PLACES)
def test_a_strangers_file_runs_no_code_unasked(section, key, value, needs, repo, monkeypatch):
    Path("theirs.py").write_text("open('marker', 'w').close()")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr("rlref.policy.export.export_onnx", lambda *_: {"obs": OBS})  # 3 s each
    description, weights = read_policy_file(repo)
    description.setdefault(section, {})[key] = value
    metadata = {"rlref": json.dumps(description | {"trust_code": True})}
    (repo / "policy.safetensors").write_bytes(safetensors.numpy.save(weights, metadata))
    config = yaml.safe_load((repo / "config.yaml").read_text())
    config.setdefault(section, {})[key] = value
    (repo / "config.yaml").write_text(yaml.safe_dump(config | {"trust_code": True}))

    uses = {
        "act": lambda **flag: rlref.load_policy(ADDRESS, **flag).act(OBS),
        "make_env": lambda **flag: rlref.load_policy(ADDRESS, **flag).make_env(),
        "evaluate": lambda **flag: rlref.evaluate(ADDRESS, episodes=1, **flag),
        "onnx": lambda: export([ADDRESS, "out.onnx"]),
        "card": lambda: export([str(repo), "out/"]),
        "init_from": lambda: train("new", f"{PPO.replace('=400', '=50')} init_from={ADDRESS}"),
        "demos": lambda: train("clone", f"{CLONE} demos.source={ADDRESS}"),
        "resume": lambda **flag: rlref.train(resume=repo, total_steps=450, **flag),
    }
    for name, use in uses.items():
        refusal = pytest.raises(RlrefError, match=REFUSAL)
        with refusal if name in needs else suppress(RlrefError):
            use()
        assert not Path("marker").exists(), name

    shutil.rmtree(repo / "checkpoints")  # a run that never saved starts from its config alone
    (repo / "policy.safetensors").unlink()
    with pytest.raises(RlrefError, match=REFUSAL):
        uses["resume"]()
    assert not Path("marker").exists()
    with suppress(RlrefError):  # the module has no Thing
        uses["resume"](trust_code=True)
    assert sys.modules.pop("theirs") and Path("marker").exists()
