# A starting point from common practice. It has not been tuned.
agent:
  gamma: 0.95
  epochs: 10
  entropy_weight: 0
