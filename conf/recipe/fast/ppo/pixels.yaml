# The Atari network, with a gentler optimiser and rewards of any size.
total_steps: 500_000
env:
  num_envs: 8
storage:
  rollout_steps: 64
agent:
  torso: compact
  hidden: [128]
  layer_norm: true
  shared: true
  lr: 5.0e-4
  lr_end_fraction: 0
  batch_size: 128
  epochs: 4
  max_grad_norm: 0.5
