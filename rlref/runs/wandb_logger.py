"""wandb at arm's length: in a thread of its own, it can fail or stall harmlessly."""

import atexit
import logging
import netrc
import os
import queue
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import psutil

from rlref.errors import Interrupted
from rlref.settings.schema import WandbSettings

log = logging.getLogger(__name__)

QUEUED_ROWS = 10_000
FINISH_SECONDS = 30.0
ABANDON_SECONDS = 1.0


def choose_mode(requested: str) -> str:
    """Never a mode in which wandb would prompt for a key."""
    mode = requested
    if mode == "auto":
        mode = os.environ.get("WANDB_MODE", "auto").lower().replace("dryrun", "offline")
    if mode in ("offline", "disabled"):
        return mode
    if _logged_in():
        return "online"
    if mode == "online":
        log.warning(
            "wandb is not logged in, so it logs offline. Run `wandb login`, then `wandb sync`."
        )
    return "offline"


def _logged_in() -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    host = urlsplit(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    with suppress(OSError, netrc.NetrcParseError):
        return host in netrc.netrc(os.environ.get("NETRC")).hosts
    return False


class WandbLogger:
    """Sends the periodic rows, each with the means of the episodes since the one before."""

    def __init__(
        self,
        settings: WandbSettings,
        mode: str,
        folder: Path,
        run_id: str,
        group: str | None,
        config: Mapping[str, Any],
    ) -> None:
        self._episodes, self._episode_totals = 0, {"episode/return": 0.0, "episode/length": 0.0}
        self._queue: queue.Queue[dict[str, Any] | int] = queue.Queue(QUEUED_ROWS + 1)
        self._broken = False
        options = {
            "id": run_id,
            "name": folder.resolve().name,
            "dir": str(folder.resolve()),
            "mode": mode,
            "project": settings.project or os.environ.get("WANDB_PROJECT", "rlref"),
            "entity": settings.entity,
            "group": group,
            "config": dict(config),
            "resume": "allow",
            "reinit": "create_new",
        }
        if mode == "offline":
            os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        self._thread = threading.Thread(target=self._work, args=(options,), daemon=True)
        try:
            # Here, because imports in two threads at once can deadlock.
            import wandb

            self._wandb = wandb
            self._thread.start()
        except Exception as error:
            self._give_up(f"failed ({type(error).__name__}: {error})")

    def _work(self, options: dict[str, Any]) -> None:
        run, wandb = None, self._wandb
        try:
            settings: dict[str, Any] = {"silent": True, "console": "off"}
            if "finish_timeout_raises" in getattr(wandb.Settings, "model_fields", ()):
                # Lets wandb close its own file in good order when only the network has stalled.
                settings |= {"finish_timeout": 0.8 * FINISH_SECONDS, "finish_timeout_raises": True}
            run = wandb.init(**options, settings=wandb.Settings(**settings))
            # wandb drops rows whose own step goes back, as it does after a resume.
            run.define_metric("step")
            run.define_metric("*", step_metric="step")
            while isinstance(row := self._queue.get(), dict):
                if "eval/video" in row:
                    row["eval/video"] = wandb.Video(str(row["eval/video"]), format="mp4")
                run.log(row)
            run.finish(exit_code=row)
        except Exception as error:
            self._give_up(f"failed ({type(error).__name__}: {error})")
            if run is not None:
                with suppress(Exception):
                    run.finish(exit_code=1)

    def _give_up(self, what: str) -> None:
        if not self._broken:
            self._broken = True
            log.warning(f"wandb {what}. The run is not affected, and metrics.jsonl has every row.")

    def log(self, step: int, row: Mapping[str, Any]) -> None:
        totals = self._episode_totals
        if "episode/return" in row:
            self._episodes += 1
            for name in totals:
                totals[name] += row[name]
            return
        row = {"step": step, **row}
        if self._episodes:
            row |= {name: total / self._episodes for name, total in totals.items()}
            row["episode/count"] = self._episodes
            self._episodes, self._episode_totals = 0, dict.fromkeys(totals, 0.0)
        if self._queue.qsize() >= QUEUED_ROWS:
            self._give_up("has stalled")
        if not self._broken:
            self._queue.put_nowait(row)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: object) -> None:
        """Ends wandb's run as finished, stopped or failed, as the block ended."""
        stopped = isinstance(error, KeyboardInterrupt)
        self._queue.put_nowait(255 if stopped else int(error is not None))
        atexit.register(self._abandon)
        if self._thread.is_alive() and (not stopped or isinstance(error, Interrupted)):
            self._thread.join(FINISH_SECONDS)
            if self._thread.is_alive():
                self._give_up(f"has stalled for {FINISH_SECONDS:.0f} s")
        if not self._thread.is_alive():
            atexit.unregister(self._abandon)

    def _abandon(self) -> None:
        """Runs before wandb's own exit hook, which would wait for a stalled service for ever."""
        self._broken = True
        self._thread.join(ABANDON_SECONDS)
        if self._thread.is_alive():
            with suppress(psutil.Error):
                for child in psutil.Process().children():
                    if child.name().startswith("wandb-core"):
                        child.kill()
            with suppress(Exception, SystemExit):  # it exits with the killed service's status
                self._wandb.teardown()
