# The n and alpha of Clark et al. 2025; all other numbers are those of the DQN family.
storage:
  n_step: 3
  alpha: 0.2
