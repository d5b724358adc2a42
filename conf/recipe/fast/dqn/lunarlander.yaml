# Tried on seed 100. With a gamma of 0.995, plain DQN's values run away and it never lands.
total_steps: 300_000
env:
  num_envs: 16
storage:
  warmup_steps: 5000
agent:
  layer_norm: false
  loss: squared
  lr: 6.0e-4
  gamma: 0.99
  target_every_steps: 500
  epsilon: {end: 0.02, fraction: 0.1}
  v_min: -150
  v_max: 200
