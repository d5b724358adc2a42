# For all of MinAtar's games, on the network of Young and Tian 2019.
total_steps: 1_000_000
env:
  num_envs: 32
storage:
  warmup_steps: 5000
  steps_per_update: 32
  n_step: 5
agent:
  torso: [[16, 3, 1]]
  hidden: [64]
  lr: 1.0e-3
  batch_size: 64
  target_every_steps: 2000
  normalize_rewards: false
  v_min: 0
  v_max: 20
  atoms: 41
  noise_sigma: 0.3
