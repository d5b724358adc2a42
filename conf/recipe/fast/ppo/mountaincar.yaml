# Near rl-baselines3-zoo's numbers: short rollouts, and no entropy bonus.
total_steps: 600_000
env:
  num_envs: 16
storage:
  rollout_steps: 16
agent:
  lr: 5.0e-4
  gae_lambda: 0.98
  batch_size: 64
  epochs: 4
  entropy_weight: 0
