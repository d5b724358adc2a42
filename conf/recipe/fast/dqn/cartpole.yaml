# Tuned on seeds from 100 up.
total_steps: 50_000
env:
  num_envs: 8
agent:
  hidden: [64, 64]
  optimizer: muon
  lr: 3.0e-3
  lr_end_fraction: 0
  target_every_steps: 128
  v_min: 0
  v_max: 110
  atoms: 31
