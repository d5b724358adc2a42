# A starting point from common practice. It has not been tuned.
total_steps: 1_000_000
env:
  num_envs: 16
storage:
  rollout_steps: 256
agent:
  gamma: 0.999
  gae_lambda: 0.98
  batch_size: 128
  epochs: 8
  entropy_weight: 0.01
