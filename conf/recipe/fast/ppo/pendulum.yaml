# The short horizon is that of rl-baselines3-zoo, made a little longer.
agent:
  gamma: 0.95
  epochs: 10
  entropy_weight: 0
