"""The parts of a run, built as a run builds them, for tests to drive by hand."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

from rlref.core import Batch
from rlref.networks.weights import weights_of
from rlref.runs import build
from rlref.runs.job import Job
from rlref.runs.spec import specify
from tests.support import settings_of

SMALL = "agent.hidden=[16] agent.layer_norm=false agent.optimizer=adam agent.batch_size=16"


def trainer_for(words, env_factory=None, device="cpu", compile=False):
    keys = {word.partition("=")[0] for word in words.split()}
    small = " ".join(word for word in SMALL.split() if word.partition("=")[0] not in keys)
    settings = settings_of(f"{small} {words}", env_factory)
    settings = replace(settings, device=device, threads=1, compile=compile)
    spec = specify(settings, Job(env_factory), Path(), False, ExitStack())
    runtime = build.make_runtime(spec.settings, must_compile=True)
    logger = SimpleNamespace(log=lambda step, row: None)
    trainer = build.make_trainer(spec, runtime, logger)
    spec.envs.start()
    trainer.policy, trainer.total_steps = spec.policy, settings.total_steps
    return trainer


def trained(words, **options):
    trainer = trainer_for(words, **options)
    for _ in trainer.run(trainer.total_steps):
        pass
    return trainer


def weights(trainer):
    return {name: array.copy() for name, array in weights_of(trainer.agent.network).items()}


def random_batch(size=6, width=4, step=1, **fields):
    rng = np.random.default_rng(0)
    obs, next_obs = rng.normal(size=(2, size, width)).astype(np.float32)
    reward, weight = (2 * rng.normal(size=size)).astype(np.float32), rng.random(size, np.float32)
    discount = rng.choice(np.float32([0, 0.729, 0.9]), size)
    arrays = {"obs": obs, "action": rng.integers(2, size=size), "reward": reward}
    arrays |= {"discount": discount, "next_obs": next_obs, "weight": weight, **fields}
    return Batch(**{name: torch.from_numpy(x) for name, x in arrays.items()}, step=step)


def samples_of(batch):
    """Each row's (obs, action, reward, discount, next_obs, weight)."""
    names = ("obs", "action", "reward", "discount", "next_obs", "weight")
    return zip(*(getattr(batch, name).numpy() for name in names), strict=True)
