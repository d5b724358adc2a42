"""Whether a request may continue the run that its folder holds."""

import json
import logging
from dataclasses import replace

from rlref.errors import RlrefError
from rlref.runs.folder import RunFolder, TrainResult
from rlref.settings.identity import is_among, result_settings
from rlref.settings.parsing import parse_settings
from rlref.settings.rules import to_config
from rlref.settings.schema import Settings

log = logging.getLogger(__name__)

# These say how a run is judged and when it ends, not what it learns.
_MAY_CHANGE = ("eval.", "stop_at_return")


def saved_settings(folder: RunFolder, requested: Settings) -> Settings:
    """The settings of the run in `folder`. Refuses a request that is for another run."""
    saved = parse_settings(folder.read_config())
    before, now = (result_settings(to_config(settings)) for settings in (saved, requested))
    if requested.total_steps > saved.total_steps:
        del before["total_steps"], now["total_steps"]
    differences = [
        f"  {key}: {json.dumps(before.get(key))} in the folder, {json.dumps(now.get(key))} now"
        for key in before
        if key in now and before[key] != now[key] and not is_among(key, _MAY_CHANGE)
    ]
    if differences:
        if saved.agent.kind != requested.agent.kind:
            differences = [line for line in differences if "agent.kind" in line]
        raise RlrefError(
            f"{folder.path} holds a run with other settings:\n" + "\n".join(differences) + "\n"
            f"Choose another run_dir, or continue that run as it is with resume={folder.path}."
        )
    return saved


def finished_result(folder: RunFolder, requested: Settings) -> TrainResult | None:
    """The run's result, if the request leaves nothing to train."""
    result, goal = folder.result(), requested.stop_at_return
    if result is None or result.status != "finished" or result.eval_return is None:
        return None
    reached = goal is not None and result.eval_return >= goal
    if result.steps < requested.total_steps and not reached:
        return None
    more = "stop_at_return" if reached else "total_steps"
    log.info(
        f"{folder.path} is already finished: {result.steps:,} steps, evaluation "
        f"{result.eval_return:.6g}. Nothing to train; a larger {more} extends it."
    )
    return result


def with_saved_hardware(requested: Settings, saved: Settings, device_is_there: bool) -> Settings:
    """`auto` means what it meant when the run began, since another choice would not be bit-exact."""
    kept = {
        name: getattr(saved, name)
        for name in ("device", "threads", "compile")
        if getattr(requested, name) == "auto" and (name != "device" or device_is_there)
    }
    return replace(requested, **kept)


def announce_changes(saved: Settings, settings: Settings, step: int) -> bool:
    """Says what differs from the unbroken run. Returns whether the result stays bit-exact."""
    changed = [
        f"{name} ({getattr(saved, name)} to {getattr(settings, name)})"
        for name in ("device", "threads", "compile")
        if getattr(saved, name) != getattr(settings, name)
    ]
    if changed:
        log.warning(f"This resume changes {' and '.join(changed)}, so it is not bit-exact.")
    extended = settings.total_steps > saved.total_steps
    if extended:
        log.info(
            f"Extending the run from {saved.total_steps:,} to {settings.total_steps:,} steps. The "
            "schedules (learning rate, epsilon, clip, beta) stretch over the new budget: they go "
            f"back to where they stand {step / settings.total_steps:.0%} of the way through."
        )
    return not changed and not extended
