# Tuned on seeds from 100 up.
total_steps: 400_000
