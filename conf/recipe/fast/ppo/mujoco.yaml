# For all of MuJoCo's envs. Beside the small tanh network under Adam, this one starts more slowly
# and ends far higher. With no entropy bonus, the actions' spread can shrink as the gait settles.
total_steps: 1_000_000
env:
  num_envs: 16
storage:
  rollout_steps: 256
agent:
  hidden: [128, 128]
  activation: silu
  layer_norm: true
  optimizer: muon
  lr: 7.0e-4
  batch_size: 256
  gamma: 0.996 # at 0.99, a fast gait that soon falls is worth more than one that lasts
  gae_lambda: 0.93
  entropy_weight: 0
