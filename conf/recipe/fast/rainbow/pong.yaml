total_steps: 360_000
env:
  num_envs: 16
storage:
  capacity: 60_000
  steps_per_update: 32
  n_step: 5
agent:
  # At 0.99 a long rally costs so little that the greedy policy can settle in an endless one.
  gamma: 0.97
  v_min: -2
  v_max: 2
  # Muon's steps do not shrink as the loss does, so a winning policy can fall apart again. Averaging
  # guards against that. A rate that falls fast does too, but leaves slow seeds unfinished.
  lr: 2.0e-3
  lr_end_fraction: 0.05
  average_lag: 0.05
  pixel_std: 32 # or the ball is clipped, and the scoreboard is as bright as it
  noise_sigma: 0.1 # in place of the lower one that scalar heads get on Pong
  # Noise alone lets the agent repeat a few rallies, until its replay holds no others. But random
  # actions spoil the exact shots that win a point, so they fade early.
  epsilon:
    start: 0.2
    end: 0.02
    fraction: 0.4
