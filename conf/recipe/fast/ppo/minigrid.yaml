# For all of MiniGrid's envs. Its steps are slow, so each is learnt from with care.
total_steps: 200_000
env:
  num_envs: 16
storage:
  rollout_steps: 64
agent:
  board_codes: 11 # as quantities, a key and a ball look too alike to be remembered
  torso: [[16, 2, 1], [32, 2, 1], [32, 3, 2]]
  hidden: [64, 64]
  activation: relu
  layer_norm: true
  shared: true
  optimizer: muon
  lr: 2.0e-3
  lr_end_fraction: 0.3
  value_weight: 2
  batch_size: 256
  epochs: 4
  entropy_weight: 0.02
