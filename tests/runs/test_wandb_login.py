"""wandb's mode, from credentials and settings that wandb wrote itself, and online runs."""

import json
import os
import shlex
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import wandb

from rlref.runs import wandb_logger
from rlref.runs.wandb_logger import WandbLogger, choose_mode
from rlref.settings.schema import WandbSettings

KEY = "0123456789" * 4


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A user who has never used wandb."""
    wandb.teardown()
    for name in list(os.environ):
        if name.startswith(("WANDB_", "NETRC", "XDG_")) and not name.startswith("WANDB_X_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    wandb.teardown()


class StandIn(BaseHTTPRequestHandler):
    """As much of wandb's server as a run needs."""

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        server.requests.append(body)
        project = {"name": "rlref", "entity": {"name": "me"}}
        data = {"project": {"run": {"stopped": server.stopped}}, "createRunFiles": {"files": []}}
        if b"upsertBucket" in body:
            data = {"upsertBucket": {"bucket": {"id": "1", "name": "abc", "project": project}}}
        reply = json.dumps({"data": data, "stopped": server.stopped}).encode()
        self.send_response(server.status)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.requests, server.status, server.stopped = [], 200, False
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        wandb.teardown()
        server.shutdown()


def log_in(host=None):
    wandb.setup(wandb.Settings(silent=True))
    assert wandb.login(key=KEY, host=host, verify=False)
    wandb.teardown()


def wandb_command(*words):
    command = [sys.executable, "-m", "wandb", *words]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def messages(caplog):
    return [record.message for record in caplog.records if record.name.startswith("rlref")]


def logger_in(folder, on_stop=lambda: None):
    folder.mkdir(exist_ok=True)
    return WandbLogger(WandbSettings(), choose_mode("auto"), folder, "abc", None, {}, on_stop)


def test_without_a_login_it_is_offline_and_warns_only_if_asked_for_online(caplog):
    assert choose_mode("auto") == "offline" and not messages(caplog)
    assert choose_mode("online") == "offline" and "not logged in" in caplog.text


@pytest.mark.parametrize(
    "change",
    [lambda file: None, lambda file: file.chmod(0o644), lambda file: file.rename("_netrc")],
    ids=["as_written", "readable", "windows_name"],
)
def test_after_a_login_it_is_online(change, home):
    log_in()
    change(home / ".netrc")
    assert choose_mode("auto") == "online"


def test_a_login_to_ones_own_host_counts_and_the_host_is_not_asked(server, monkeypatch):
    log_in(server.url)
    monkeypatch.delenv("WANDB_X_DISABLE_VIEWER")
    assert choose_mode("auto") == "online"
    assert not server.requests and not wandb.setup().settings.silent


def test_a_malformed_key_is_named(monkeypatch, caplog):
    monkeypatch.setenv("WANDB_API_KEY", "short")
    assert choose_mode("auto") == "offline" and "WANDB_API_KEY" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["offline", "disabled"])
def test_auto_honours_an_opt_out_and_an_explicit_mode_wins(mode, monkeypatch):
    log_in()
    wandb_command(mode)
    assert [choose_mode(asked) for asked in ("auto", "online", "auto")] == [mode, "online", mode]
    monkeypatch.setenv("WANDB_MODE", "online")
    assert (choose_mode("auto"), choose_mode(mode)) == ("online", mode)


@pytest.mark.parametrize(("variable", "mode"), [("dryrun", "offline"), ("disabled", "disabled")])
def test_auto_honours_the_variable(variable, mode, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    monkeypatch.setenv("WANDB_MODE", variable)
    assert choose_mode("auto") == mode


@pytest.mark.slow
def test_an_online_run_goes_where_wandb_init_said(server, home, caplog):
    log_in(server.url)
    wandb_command("init", "--project", "my-project", "--entity", "my-team")
    with logger_in(home / "run") as logger:
        logger.log(7, {"train/loss": 0.125})
    created = next(json.loads(body) for body in server.requests if b"upsertBucket" in body)
    assert {"project": "my-project", "entity": "my-team"}.items() <= created["variables"].items()
    assert any(b"0.125" in body for body in server.requests)
    assert not messages(caplog)


@pytest.mark.slow
@pytest.mark.parametrize("status", [401, 503], ids=["refused", "down"])
def test_a_run_that_cannot_go_online_is_kept_for_the_printed_sync(
    status, server, home, monkeypatch, caplog
):
    log_in(server.url)
    server.status = status
    monkeypatch.setattr(wandb_logger, "CONNECT_SECONDS", 1.0)
    with logger_in(home / "my run") as logger:
        logger.log(7, {"train/loss": 0.125})
    warning, advice = messages(caplog)
    assert "could not go online" in warning
    server.status = 200
    wandb.teardown()
    wandb_command(*shlex.split(advice.partition(": wandb ")[2]))
    assert any(b"0.125" in body for body in server.requests)


@pytest.mark.slow
def test_the_stop_button_calls_back_and_sends_no_signal(server, home):
    log_in(server.url)
    server.stopped, pressed = True, threading.Event()
    with logger_in(home / "run", pressed.set) as logger:
        logger.log(7, {"train/loss": 0.125})
        assert pressed.wait(60)
