# Most games are won by 250,000 steps, often by one repeated rally, while a few openings are still
# lost throughout. The longer budget and the larger entropy bonus are there to learn those too.
total_steps: 750_000
agent:
  entropy_weight: 0.02
eval:
  episodes: 5 # a close game lasts over 3,000 steps, and ten would take a fifth of the run's time
