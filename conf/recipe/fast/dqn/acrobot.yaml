# Tried on seed 100. Every step pays -1, so at this gamma no return is below -50.
env:
  num_envs: 16
storage:
  capacity: 50_000
agent:
  layer_norm: false
  loss: squared
  gamma: 0.98
  lr_end_fraction: 0
  epsilon: {end: 0.02}
  v_min: -55
  v_max: 0
