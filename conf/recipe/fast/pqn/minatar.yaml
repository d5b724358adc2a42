# For all of MinAtar's games, on the network of Young and Tian 2019.
total_steps: 1_000_000
env:
  num_envs: 32
agent:
  torso: [[16, 3, 1]]
  hidden: [128]
  lr: 1.0e-3
  epochs: 2
  q_lambda: 0.8
  epsilon: {end: 0.02, fraction: 0.1}
