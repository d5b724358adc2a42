# Schulman et al. 2017, with the numbers as rl-baselines3-zoo has them, on the Nature network.
total_steps: 10_000_000
env:
  num_envs: 8
  episodic_life: true
storage:
  rollout_steps: 128
agent:
  torso: nature
  hidden: [512]
  shared: true
  normalize_obs: false
  normalize_rewards: false
  gamma: 0.99
  gae_lambda: 0.95
  batch_size: 256
  epochs: 4
  lr: 2.5e-4
  lr_end_fraction: 0
  clip: 0.1
  clip_end_fraction: 0
  entropy_weight: 0.01
  value_weight: 0.5
  max_grad_norm: 0.5
