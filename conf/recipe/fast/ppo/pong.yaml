# Tuned on seeds from 100 up.
total_steps: 400_000
eval:
  episodes: 5 # a close game lasts over 3,000 steps, and ten would take a fifth of the run's time
