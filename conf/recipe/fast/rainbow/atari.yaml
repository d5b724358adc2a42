storage:
  n_step: 8
agent:
  lr: 5.0e-4
  noise_sigma: 0.1
