# A starting point from common practice. It has not been tuned.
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
