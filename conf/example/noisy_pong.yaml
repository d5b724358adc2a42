# @package _global_
# Double, noisy, 4-step DQN on Pong, with a small network, a deep stack and a short replay.
defaults:
  - override /agent: double_dqn
  - override /env: pong
  - _self_

total_steps: 1_000_000
env:
  num_envs: 3
  frame_stack: 6
storage:
  capacity: 10_000
  steps_per_update: 12
  n_step: 4
agent:
  torso: [[16, 8, 4], [32, 4, 2]]
  hidden: [256]
  activation: leaky_relu
  layer_norm: false
  noisy: true
  noise: independent
  noise_sigma: 0.017
  optimizer: adam
  lr: 1.0e-4
  lr_end_fraction: 1
  batch_size: 96
  target_every_steps: 12_000 # 1,000 updates
  epsilon: {start: 1, end: 0.01, steps: 100_000}
