# Near rl-baselines3-zoo's numbers.
total_steps: 60_000
storage:
  rollout_steps: 32
agent:
  gamma: 0.98
  gae_lambda: 0.8
  batch_size: 256
  epochs: 10
  entropy_weight: 0
