"""Every accepted key has an effect. A new key fails here until it is given a place."""

import pytest
from safetensors.numpy import load_file

from rlref.config.resolve import resolve
from rlref.runs.job import Job
from rlref.runs.start import run_job
from rlref.settings.identity import OPERATIONAL, is_among
from rlref.settings.parsing import all_keys
from tests.support import rows

COMMON = {
    "env.id": "tests.toys:Endless", "env.num_envs": 2, "env.max_episode_steps": 7,
    "total_steps": 64, "agent.hidden": [8], "agent.batch_size": 8, "agent.lr": 0.02,
    "agent.lr_end_fraction": 0.5, "agent.optimizer": "adam", "agent.activation": "relu",
    "agent.layer_norm": False, "agent.normalize_obs": True, "agent.normalize_rewards": True,
    "eval.every_steps": 0, "eval.episodes": 2, "eval.epsilon": 0.5, "log.every_steps": 64,
    "memory.watch": False,
    "wandb.mode": "disabled", "device": "cpu", "threads": 1, "compile": False,
}  # fmt: skip
DQN = COMMON | {
    "agent.kind": "dqn", "storage.capacity": 64, "storage.warmup_steps": 16,
    "storage.steps_per_update": 4, "agent.target_every_steps": 8, "agent.epsilon.fraction": 0.9,
}  # fmt: skip
BASES = {
    "dqn": DQN,
    "demos": DQN | {
        "demos.source": "tests.demos.rules:sign", "demos.steps": 40, "demos.max_updates": 3,
    },
    "held": COMMON | {
        "agent.kind": "ppo", "storage.rollout_steps": 8, "demos.source": "tests.demos.rules:sign",
        "demos.steps": 20, "demos.max_updates": 1,
    },
    "soft": DQN | {"agent.target_every_steps": None, "agent.target_tau": 0.1},
    "counted": DQN | {"agent.epsilon.fraction": None, "agent.epsilon.steps": 60},
    "rainbow": DQN | {
        "agent.noisy": True, "agent.head": "categorical", "storage.prioritized": True,
        "agent.v_min": -5, "agent.v_max": 5,
    },
    "munchausen": DQN | {"agent.head": "implicit", "agent.atoms": 4, "agent.munchausen": True},
    "prioritized": DQN | {"agent.head": "quantile", "agent.atoms": 4, "storage.prioritized": True},
    "torch": DQN | {"agent.optimizer": "torch.optim:RAdam"},
    "pqn": COMMON | {"agent.kind": "pqn", "storage.rollout_steps": 8},
    "ppo": COMMON | {
        "agent.kind": "ppo", "storage.rollout_steps": 8, "agent.epochs": 3, "agent.clip": 0.02,
        "agent.shared": False,
    },
    "recurrent": COMMON | {
        "agent.kind": "ppo", "storage.rollout_steps": 8, "agent.recurrent": True,
    },
    "box": COMMON | {"agent.kind": "ppo", "storage.rollout_steps": 8, "env.id": "Pendulum-v1"},
    "sac": COMMON | {
        "agent.kind": "sac", "env.id": "Pendulum-v1", "storage.capacity": 64,
        "storage.warmup_steps": 16, "storage.steps_per_update": 8, "eval.max_episode_steps": 5,
    },
}  # fmt: skip
FOR_BOTH = {
    "agent.gamma": 0.5, "agent.lr": 0.01, "agent.lr_end_fraction": 0.1,
    "agent.lr_schedule": "exponential", "agent.batch_size": 4, "agent.optimizer": "rmsprop",
    "agent.optimizer_eps": 0.1, "agent.max_grad_norm": 0.001, "agent.hidden": [9],
    "agent.activation": "tanh", "agent.layer_norm": True, "agent.normalize_obs": False,
    "agent.normalize_rewards": False, "agent.average_lag": 0.3, "agent.weight_decay": 0.5,
}  # fmt: skip
CHANGES = {
    "dqn": FOR_BOTH | {
        "seed": 1, "total_steps": 80, "env.num_envs": 1, "env.max_episode_steps": 3,
        "env.frame_skip": 2, "env.noop_max": 3, "agent.double": True, "agent.dueling": True,
        "agent.noisy": True, "agent.head": "quantile", "agent.loss": "huber",
        "agent.munchausen": True, "env.frame_stack": 2, "agent.hold_steps": 5,
        "agent.target_every_steps": 30, "agent.epsilon.start": 0.2, "agent.epsilon.end": 0.9,
        "agent.epsilon.fraction": 0.1, "agent.epsilon.schedule": "exponential",
        "storage.capacity": 16, "storage.warmup_steps": 30, "storage.steps_per_update": 6,
        "storage.n_step": 2, "storage.prioritized": True, "eval.episodes": 3,
        "eval.max_episode_steps": 2, "eval.epsilon": 1.0,
    },
    "demos": {
        "demos.steps": 30, "demos.held_out": 0.5, "demos.max_updates": 2, "demos.weight": 3.0,
        "demos.weight_decay": 5.0, "demos.share": 0.5,
    },
    "held": {"demos.critic_updates": 0},
    "soft": {"agent.target_tau": 0.5},
    "counted": {"agent.epsilon.steps": 5},
    "torch": {"agent.optimizer_kwargs": {"betas": [0.5, 0.9]}},
    "rainbow": {
        "agent.noise": "independent", "agent.noise_sigma": 0.33, "agent.atoms": 7,
        "agent.v_min": -1, "agent.v_max": 2, "storage.alpha": 0.9, "storage.beta_start": 0.0,
        "storage.beta_end": 0.5,
    },
    "munchausen": {
        "agent.kappa": 0.7, "agent.munchausen_tau": 0.5, "agent.munchausen_alpha": 0.1,
        "agent.munchausen_clip": -0.001, "agent.munchausen_online": True,
    },
    "prioritized": {"agent.priority": "error"},
    "sac": {
        "agent.target_tau": 0.5, "agent.initial_temperature": 5.0, "agent.temperature_lr": 0.5,
        "agent.target_entropy": -9.0, "agent.actor_share": 0.2, "agent.normalize_obs": False,
        "agent.normalize_rewards": False, "agent.pessimism": 0.0,
    },
    "pqn": FOR_BOTH | {
        "agent.q_lambda": 0.1, "agent.epochs": 1, "agent.epsilon.end": 0.9, "agent.dueling": True,
        "agent.head": "histogram",
    },
    "ppo": FOR_BOTH | {
        "agent.epochs": 1, "agent.gae_lambda": 0.1, "agent.clip": 0.3,
        "agent.target_kl": 1e-12, "agent.value_clip": 0.001,
        "agent.clip_end_fraction": 0.1, "agent.entropy_weight": 0.7, "agent.value_weight": 3.0,
        "agent.normalize_advantages": False, "agent.shared": True, "storage.rollout_steps": 16,
    },
    "recurrent": {"agent.recurrent": False, "agent.memory_size": 3, "agent.sequence_steps": 2},
    "box": {"agent.initial_std": 0.1},
}  # fmt: skip
# Their effects need an env, a file or a device of a special kind; see the tests of those parts.
NOT_TRIED_HERE = (
    *OPERATIONAL, "agent._target_", "agent.family", "agent.kind", "agent.kwargs", "agent.torso",
    "agent.boards", "agent.board_codes", "agent.pixel_std",
    "env.clip_rewards", "env.episodic_life", "env.eval_kwargs", "env.fire_on_start",
    "env.game", "env.grayscale", "env.id", "env.image_size", "env.kwargs",
    "env.max_pool", "env.name", "env.native", "env.sticky_action_prob", "env.suite", "env.wrappers",
    "init_from", "precision", "recipe", "stop_at_return", "storage.compress", "storage.kind",
    "storage.max_bytes", "env.train_wrappers", "env.spec", "env.action_mask", "env.batched",
    "eval.max_rewardless_steps", "env.info_keys", "env.obs_keys", "init_partial", "init_weights",
    "env.reset_first", "demos.source", "demos.digest",
)  # fmt: skip


def test_every_key_has_its_place():
    tried = {key for changes in CHANGES.values() for key in changes}
    assert {key for key in all_keys() if not is_among(key, NOT_TRIED_HERE)} == tried


@pytest.mark.parametrize("base", BASES)
def test_changing_a_key_changes_the_run(base, here, monkeypatch):
    monkeypatch.setattr("rlref.report.single.plot_run", lambda folder: None)

    def outcome(change):
        folder = run_job(resolve(BASES[base] | change), Job()).run_dir
        tensors = load_file(folder / "policy.safetensors")
        scores = [rows(folder, "eval/return")[-1][f"eval/{x}"] for x in ("return", "return_std")]
        return {name: array.tobytes() for name, array in tensors.items()}, scores

    unchanged = outcome({})
    assert outcome({}) == unchanged  # else any change would pass
    idle = [key for key, value in CHANGES[base].items() if outcome({key: value}) == unchanged]
    assert idle == []
