"""The policy file: safetensors, with a JSON description in its metadata. See docs/runs.md."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from os import PathLike, fspath
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import safetensors.numpy

from rlref import __version__
from rlref.digests.data import DataReader
from rlref.envs.lookup import EnvFactory
from rlref.envs.make import EnvMaker
from rlref.errors import NonFiniteError, RlrefError, refuse_if
from rlref.formats.upgrade import FORMAT, format_of, upgrade_policy
from rlref.networks.network import build_network
from rlref.networks.weights import load_weights, weights_of
from rlref.paths import is_on_hub, source_path
from rlref.policy.policy import Policy
from rlref.settings.env import EnvSettings
from rlref.settings.given import Given, with_objects
from rlref.settings.kinds import find_agent
from rlref.settings.parsing import parse, to_tree
from rlref.settings.rules import in_effect
from rlref.settings.trust import require_trusted
from rlref.spaces import Actions, space_from_json, space_to_json

POLICY_FILE = "policy.safetensors"


def require_finite(weights: Mapping[str, np.ndarray]) -> None:
    for name, array in weights.items():
        if not np.isfinite(array).all():
            raise NonFiniteError(
                f"{name} holds NaN or infinity: learning has diverged. Nothing was saved over the "
                "last good files. Lower agent.lr, or set agent.max_grad_norm."
            )


def _checksum(weights: Mapping[str, np.ndarray]) -> int:
    checksum = 0
    for name in sorted(weights):
        checksum = zlib.crc32(weights[name].tobytes(), checksum)
    return checksum


def weights_digest(weights: Mapping[str, np.ndarray]) -> str:
    return DataReader().digest(dict(weights))


def policy_to_bytes(
    policy: Policy, step: int, eval_return: float | None = None, **about_it: Any
) -> bytes:
    weights = weights_of(policy.network)
    require_finite(weights)
    settings = {"agent": to_tree(policy.agent), "env": to_tree(policy.maker.settings)}
    description = {
        "format": FORMAT,
        "version": __version__,
        "step": step,
        "eval_return": eval_return,
        **about_it,
        "crc32": _checksum(weights),
        # As in config.yaml, so that a resumed run writes the same bytes as an unbroken one.
        **in_effect(settings, type(policy.agent)),
        "eval_max_episode_steps": policy.max_episode_steps,
        "observation_space": space_to_json(policy.observation_space),
        "action_space": space_to_json(policy.action_space),
    }
    return safetensors.numpy.save(weights, {"rlref": json.dumps(description)})


def _locate(path: Path) -> Path:
    if not path.exists():
        raise RlrefError(
            f"{path} does not exist. Give a run folder, a checkpoint or a policy file."
        )
    if not path.is_dir():
        return path
    with suppress(OSError, ValueError, AttributeError):  # a policy can do without it
        format_of(json.loads((path / "run.json").read_bytes()), path / "run.json")
    if (path / POLICY_FILE).is_file():
        return path / POLICY_FILE
    if checkpoints := sorted([*path.glob("step-*.npz"), *path.glob("checkpoints/step-*.npz")]):
        return checkpoints[-1]
    below = sorted(path.glob(f"*/{POLICY_FILE}"))
    hint = f"Give one run's folder, such as {below[-1].parent}." if below else "Has it saved yet?"
    raise RlrefError(f"{path} holds no {POLICY_FILE}. {hint}")


def _read(file: Path | str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    with safetensors.safe_open(file, "numpy") as opened:
        weights = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118
        return json.loads(opened.metadata()["rlref"]), weights


def read_policy_file(path: str | Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The description and the weights in a run folder, a checkpoint or a policy file."""
    if isinstance(path, Given):  # a policy from Python
        with TemporaryDirectory() as scratch:
            return read_policy_file(load_policy(path.value).save(Path(scratch, POLICY_FILE)))
    file = _locate(source_path(path))
    try:
        if file.suffix != ".safetensors" and zipfile.is_zipfile(file):
            # safetensors reads metadata only from a file of its own.
            with zipfile.ZipFile(file) as checkpoint, TemporaryDirectory() as scratch:
                refuse_if(
                    "_stable_baselines3_version" in checkpoint.namelist(),
                    f"{path} is a Stable-Baselines3 model, which rlref cannot load. Train the "
                    "agent again here; docs/from-sb3-and-cleanrl.md says how.",
                )
                description, weights = _read(checkpoint.extract(POLICY_FILE, scratch))
        else:
            description, weights = _read(file)
        format_of(description, file)
        if _checksum(weights) != description["crc32"]:
            raise ValueError("the weights do not match their checksum")
        upgrade_policy(description, weights)
    except RlrefError:
        raise
    except Exception as error:
        raise RlrefError(
            f"{path if is_on_hub(path) else file} is damaged, or is not a policy or checkpoint of "
            f"rlref ({type(error).__name__}: {str(error)[:80]}). Try another file of the run."
        ) from None
    return description, weights


def load_policy(
    path: str | PathLike[str] | Policy,
    *,
    env_factory: EnvFactory | None = None,
    trust_code: bool = False,
) -> Policy:
    """Loads the policy of a result, a run folder, a checkpoint or a policy file, onto the CPU.

    A file on the Hugging Face Hub is written `hf://OWNER/REPO/FILE`.
    Code that the file names is imported only if you have named it too, or with `trust_code`.
    `env_factory` is only for `make_env`, and only if the run was trained from a factory.
    A result needs neither, in the process that trained it. A policy gives a copy of itself.
    """
    if isinstance(path, Policy):
        return path.copy(env_factory)
    refuse_if(
        not isinstance(path, str | PathLike),
        f"Give a result of rlref.train, a path or a policy, not {path!r:.80}.",
    )
    if trained_with := getattr(path, "trained_with", {}):
        env_factory, trust_code = env_factory or trained_with["env_factory"], True
    path = fspath(path)
    description, weights = read_policy_file(path)
    description = with_objects(description, trained_with.get("objects", {}))
    # The env's turn comes when it is made, and acting needs no agent class or optimiser.
    needed = {f"agent.{name}": description["agent"].get(name) for name in ("kind", "torso")}
    require_trusted(needed, {"trust_code": bool(trust_code)})
    kind = find_agent(description["agent"].get("kind"))
    try:
        agent = parse(kind, description["agent"], "agent.")
        env = parse(EnvSettings, description["env"], "env.")
        maker = EnvMaker(env, env_factory, trusted=trust_code)
        actions = Actions(space_from_json(description["action_space"]))
        observations = maker.observations(
            space_from_json(description["observation_space"]), actions
        )
        cap = description["eval_max_episode_steps"]
    except Exception as error:
        raise RlrefError(
            f"The description in {path} is damaged ({type(error).__name__}: {str(error)[:120]}). "
            "Try another file of the run."
        ) from None
    network = build_network(agent, observations, actions)
    try:
        load_weights(network, weights)
    except ValueError as error:
        raise RlrefError(f"The weights in {path} do not fit its network: {error}.") from None
    return Policy(network, agent, maker, observations, actions, cap)
