# Hessel et al. 2018, with the numbers as DeepMind's dqn_zoo has them.
storage:
  warmup_steps: 20_000
  n_step: 3
  alpha: 0.5
  beta_start: 0.4
  beta_end: 1
agent:
  optimizer: adam
  lr: 6.25e-5
  optimizer_eps: 1.5625e-4
  max_grad_norm: 10
  target_every_steps: 8000
  noise_sigma: 0.1
eval:
  epsilon: 0
