# A starting point that has not been tuned.
total_steps: 300_000
env:
  num_envs: 8
storage:
  capacity: 300_000
  warmup_steps: 5000
agent:
  optimizer: muon
  lr: 2.0e-3
  gamma: 0.995
  v_min: -200
  v_max: 300
