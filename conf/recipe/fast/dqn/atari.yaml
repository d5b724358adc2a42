# For a game that has no file of its own. The network and optimiser that suit Rainbow on Pong; the
# other numbers have not been tuned.
total_steps: 2_000_000
env:
  num_envs: 8
storage:
  capacity: 200_000
  warmup_steps: 5000
  steps_per_update: 16
  compress: true
agent:
  torso: compact
  hidden: [128]
  layer_norm: true
  optimizer: muon
  lr: 1.0e-3
  lr_end_fraction: 0.1
  batch_size: 64
  target_every_steps: 1000
  normalize_rewards: false
  v_min: -10
  v_max: 10
  epsilon: {end: 0.01, fraction: 0.05}
