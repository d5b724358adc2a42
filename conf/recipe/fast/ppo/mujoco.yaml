# For all of MuJoCo's envs. Beside the small tanh network under Adam, this one starts more slowly
# and ends far higher. With no entropy bonus, the actions' spread can shrink as the gait settles.
total_steps: 1_000_000
env:
  num_envs: 16
agent:
  hidden: [128, 128]
  activation: silu
  layer_norm: true
  optimizer: muon
  lr: 5.0e-4
  batch_size: 256
  entropy_weight: 0
