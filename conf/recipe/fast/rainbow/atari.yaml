# Tried on Pong alone. Eight-step targets bear fewer and larger updates than one-step ones.
storage:
  n_step: 8
  steps_per_update: 16
agent:
  torso: compact
  hidden: [128]
  optimizer: muon
  lr: 1.0e-3
  lr_end_fraction: 0.1
