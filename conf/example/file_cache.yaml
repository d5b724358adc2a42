# @package _global_
# A tiny DQN on an env of one's own, with an update at every step.
defaults:
  - override /agent: dqn
  - override /env: gym
  - _self_

total_steps: 100_000
env:
  id: rlref.examples.file_cache:FileCache
  num_envs: 1
storage:
  capacity: 500
  warmup_steps: 500
  steps_per_update: 1
agent:
  hidden: [24, 24]
  activation: relu
  layer_norm: false
  optimizer: sgd
  lr: 1.0e-3
  lr_end_fraction: 1
  gamma: 0.95
  batch_size: 32
  normalize_rewards: false # plain SGD at this rate needs errors of full size
