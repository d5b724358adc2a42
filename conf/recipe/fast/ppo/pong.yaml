# Once it wins, the agent sees few lost points and slowly forgets how to recover from one. So the
# run is short, and ends at a learning rate that can still mend that.
total_steps: 300_000
agent:
  lr_end_fraction: 0.3
eval:
  every_steps: 40_000
  episodes: 5 # a close game lasts over 3,000 steps, and ten would take a fifth of the run's time
