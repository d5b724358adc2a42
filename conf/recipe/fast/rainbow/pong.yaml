# Tuned on seeds from 100 up.
total_steps: 250_000
agent:
  lr: 1.5e-3
