# For a game that has no file of its own. Found on Pong, then tried on Breakout and Seaquest, where
# scaled rewards with a lower rate, a longer trace and a third epoch did worse.
total_steps: 2_000_000
env:
  num_envs: 16
storage:
  rollout_steps: 64
agent:
  torso: compact
  hidden: [128]
  layer_norm: true
  shared: true
  optimizer: muon
  lr: 3.0e-3
  lr_end_fraction: 0.05
  batch_size: 128
  epochs: 2
  gae_lambda: 0.9
  # The shared layers find the ball sooner from the value's gradient than from the policy's.
  value_weight: 4
  max_grad_norm: 0.5
  normalize_rewards: false
