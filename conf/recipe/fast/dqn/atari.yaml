total_steps: 2_000_000
env:
  num_envs: 8
storage:
  capacity: 200_000
  warmup_steps: 5000
  steps_per_update: 8
  compress: true
agent:
  torso: compact
  hidden: [256]
  layer_norm: true
  lr: 2.5e-4
  lr_end_fraction: 0.2
  batch_size: 32
  target_every_steps: 1000
  normalize_rewards: false
  v_min: -10
  v_max: 10
  epsilon: {end: 0.01, fraction: 0.05}
