# Eight-step targets bear fewer and larger updates than one-step ones. In 200,000 steps of Breakout
# or MsPacman, twice the updates, an n of 16 and a wider support scored no better beyond the noise.
env:
  num_envs: 32
storage:
  n_step: 8
  steps_per_update: 32
agent:
  torso: compact
  hidden: [128]
  optimizer: muon
  lr: 1.5e-3
  lr_end_fraction: 0.03
