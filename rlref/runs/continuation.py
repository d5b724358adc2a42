"""Whether a request may continue the run that its folder holds."""

import json
import logging
import zipfile
from contextlib import suppress
from dataclasses import replace

import yaml

from rlref.errors import RlrefError, refuse_if
from rlref.files import write_atomically
from rlref.paths import user_path
from rlref.runs.console import CUT_MARK
from rlref.runs.folder import RunFolder, TrainResult
from rlref.runs.invocation import command_line, path_hint, path_override
from rlref.runs.sameness import differing
from rlref.runs.user_code import UserCode
from rlref.runs.verdict import lacks_scores
from rlref.settings.identity import is_among
from rlref.settings.keys import Flat
from rlref.settings.parsing import flatten, parse_settings
from rlref.settings.rules import to_config
from rlref.settings.schema import Settings

log = logging.getLogger(__name__)

# How a run is judged, when it ends, and the arithmetic that goes with its device.
_MAY_CHANGE = ("eval.", "stop_at_return", "precision")
_HARDWARE = ("device", "threads", "compile", "precision")


def resumed_config(chosen: Flat) -> Flat:
    """The saved settings of the run that `resume` names, with its hardware left open."""
    folder = RunFolder(user_path(str(chosen["resume"])))
    refuse_if(
        not folder.holds_run,
        f"resume={folder.path} is not a run folder: it needs run.json and config.yaml. "
        "To start a new run from a policy file, use init_from.",
    )
    refuse_if(
        user_path(str(chosen.get("run_dir") or folder.path)).resolve() != folder.path.resolve(),
        "resume continues a run in its own folder, so leave run_dir out.",
    )
    saved = flatten(folder.read_config())
    kind = saved.get("agent.kind")
    refuse_if(
        chosen.get("agent.kind", kind) != kind,
        f"{folder.path} holds a run of {saved.get('agent.name')}: leave agent= out.",
    )
    hardware = dict.fromkeys(("device", "threads", "compile", "storage.on_device"), "auto")
    return saved | hardware | {"run_dir": str(folder.path), "trust_code": False}


def _same_run(
    config: Flat, requested: Settings, may_be_older: bool, where: str, problem: str, remedy: str
) -> Settings:
    """The saved settings, unless `requested` is another run, and not this one or a longer one."""
    now = flatten(to_config(requested))
    before, keys = {"agent.kind": config["agent"].get("kind")}, ["agent.kind"]
    if before["agent.kind"] == requested.agent.kind:
        saved = parse_settings(config, type(requested.agent))
        before = flatten(to_config(saved))
        keys = differing(before, requested, may_be_older)
        if requested.total_steps > saved.total_steps:
            keys.remove("total_steps")
    differences = "".join(
        f"  {key}: {json.dumps(before[key], default=str)} in {where}, "
        f"{json.dumps(now[key], default=str)} now\n"
        for key in keys
        if not is_among(key, _MAY_CHANGE)
    )
    refuse_if(differences, f"{problem}:\n{differences}{remedy}")
    return saved


def saved_settings(folder: RunFolder, requested: Settings) -> Settings:
    """The settings of the run in `folder`. Refuses a request that is for another run."""
    problem = f"{folder.path} holds a run with other settings"
    resume = command_line("train", path_override("resume", folder.path))
    remedy = f"Choose another run_dir, or continue that run as it is: {resume}"
    is_older = "code" not in folder.read_identity()
    return _same_run(folder.read_config(), requested, is_older, "the folder", problem, remedy)


def checkpoint_settings(folder: RunFolder, config_text: str, requested: Settings) -> Settings:
    """The settings that led to a checkpoint. config.yaml may be newer, or have been edited."""
    problem = f"{folder.config_file} has been changed since the run saved"
    init_from = path_hint("init_from", folder.path)
    remedy = f"Put it back. To go on under other settings, use {init_from}."
    config = yaml.safe_load(config_text)
    return _same_run(config, requested, True, "the checkpoint", problem, remedy)


def _require_same_code(folder: RunFolder, code: UserCode) -> None:
    if edits := code.edits_since(folder.read_identity().get("code", {})):
        raise RlrefError(
            f"{folder.path} holds a run of other code or data: {edits} changed. Choose another "
            "run_dir, or continue that run under the new code: "
            f"{command_line('train', path_override('resume', folder.path))}"
        )


def require_never_saved(folder: RunFolder) -> None:
    """Starting from step 0 would overwrite the log and the policy of a run that got further."""
    refuse_if(
        folder.policy_file.exists(),
        f"{folder.path} cannot be continued, because its checkpoints are gone. Restore them, or "
        f"start a new run from its policy: {path_hint('init_from', folder.path)} and a new "
        "run_dir.",
    )


def finished_result(folder: RunFolder, requested: Settings, code: UserCode) -> TrainResult | None:
    """The run's result, if the request leaves nothing to train. Only `resume` takes other code."""
    if requested.resume is None and folder.has_saved:
        _require_same_code(folder, code)
    result, goal = folder.result(), requested.stop_at_return
    if result is None or result.status != "finished":
        return None
    score, periodic = result.eval_return, result.summary["periodic_return"]
    reached = goal is not None and periodic is not None and periodic >= goal
    is_for_scores = result.summary.get("stopped_by") == "callback" and lacks_scores(
        folder, requested
    )
    if result.steps < requested.total_steps and not (reached or is_for_scores):
        return None
    if score is None and requested.eval.episodes:  # only the evaluation is left
        return None
    _restore_policy(folder, result.steps)
    more = "stop_at_return" if reached else "total_steps"
    evaluation = "" if score is None else f", evaluation {score:.6g}"
    evaluation += CUT_MARK if result.eval_cut else ""
    log.info(
        f"{folder.path} is already finished: {result.steps:,} steps{evaluation}. "
        f"Nothing to train; a larger {more} extends it."
    )
    return result


def _restore_policy(folder: RunFolder, step: int) -> None:
    """Replaces a damaged policy file by the copy in the last checkpoint."""
    copy, file = None, folder.policy_file
    checkpoint = folder.checkpoints / f"step-{step:012d}.npz"
    with suppress(Exception), zipfile.ZipFile(checkpoint) as archive:  # which checks its CRC
        if (copy := archive.read(file.name)) == file.read_bytes():
            return
    from rlref.policy.loading import read_policy_file  # brings in torch

    try:
        read_policy_file(file)
    except RlrefError:
        refuse_if(
            copy is None,
            f"{file} is damaged or missing, and so is {checkpoint.name}. Restore one from a copy, "
            f"or delete {folder.summary_file.name} to continue from an earlier checkpoint.",
        )
        write_atomically(file, copy or b"")
        log.warning(f"{file} was damaged or missing. It is written again, from the checkpoint.")


def with_saved_hardware(requested: Settings, saved: Settings, device_is_there: bool) -> Settings:
    """`auto` means what it meant before, since another choice would not be bit-exact."""
    kept = {
        name: getattr(saved, name)
        for name in ("device", "threads", "compile")
        if getattr(requested, name) == "auto" and (name != "device" or device_is_there)
    }
    if (
        requested.storage.on_device == "auto"
        and kept.get("device", requested.device) == saved.device
    ):
        kept["storage"] = replace(requested.storage, on_device=saved.storage.on_device)
    return replace(requested, **kept)


def announce_changes(saved: Settings, settings: Settings, step: int) -> bool:
    """Says what differs from the unbroken run. Returns whether the result stays bit-exact."""
    changed = [
        f"{name} ({getattr(saved, name)} to {getattr(settings, name)})"
        for name in _HARDWARE
        if getattr(saved, name) != getattr(settings, name)
    ]
    if (was := saved.storage.on_device is True) != settings.storage.on_device:
        changed.append(f"storage.on_device ({was} to {not was})")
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
