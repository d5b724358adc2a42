# For all of MiniGrid's envs. Its steps are slow, so each is learnt from with care.
total_steps: 200_000
env:
  num_envs: 16
storage:
  rollout_steps: 64
agent:
  torso: [[16, 2, 1], [32, 2, 1], [32, 3, 2]]
  hidden: [64, 64]
  activation: relu
  layer_norm: true
  shared: true
  optimizer: muon
  lr: 2.0e-3
  batch_size: 256
  epochs: 4
  entropy_weight: 0.02
