# @package _global_
# Four actors feed one replay on LunarLander. For its prioritized form, add
# storage.prioritized=true storage.alpha=0.6 (beta starts at 0.4).
defaults:
  - override /agent: dqn
  - override /env: lunarlander
  - _self_

total_steps: 400_000
env:
  num_envs: 4
storage:
  capacity: 50_000
  warmup_steps: 50_000
  steps_per_update: 4
agent:
  hidden: [128, 128, 128]
  activation: relu
  layer_norm: false
  optimizer: adam
  lr: 1.0e-4
  lr_end_fraction: 1
  loss: squared
  gamma: 0.99
  batch_size: 256
  target_tau: 0.0025
  epsilon: {start: 1, end: 0.01, fraction: 0.3}
