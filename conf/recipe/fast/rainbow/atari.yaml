# Tried on Pong alone. The noise is that of dqn_zoo's Rainbow.
storage:
  n_step: 8
agent:
  noise_sigma: 0.1
