# From two trials on one seed; docs/results.md says how far it is tested.
total_steps: 250_000
agent:
  lr: 1.5e-3
