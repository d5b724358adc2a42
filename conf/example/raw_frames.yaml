# @package _global_
# DQN on raw 210x160 colour frames, with a million steps of replay. Compressed, that fits a laptop.
# With storage.compress=false it needs over 100 GB, and is refused before step 1.
defaults:
  - override /agent: dqn
  - override /env: atari
  - _self_

env:
  game: pong
  sticky_action_prob: 0.25 # as in ALE/Pong-v5
  grayscale: false
  image_size: null
  frame_stack: 2
  max_episode_steps: 200
storage:
  capacity: 1_000_000
  steps_per_update: 64
  n_step: 8
agent:
  batch_size: 300
  # Such a batch is dear, so the network is lean, and updates are few and large.
  torso: [[16, 8, 8], [32, 4, 2], [32, 3, 2]]
  optimizer: muon
  lr: 2.0e-3
