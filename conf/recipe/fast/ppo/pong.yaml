# Most games are won by 200,000 steps, often by one repeated rally, while a few openings are still
# lost throughout. The longer budget and the larger entropy bonus are there to learn those too.
total_steps: 599_000
agent:
  entropy_weight: 0.02
  average_lag: 0.05
  pixel_std: 32 # or the ball is clipped, and the scoreboard is as bright as it
eval:
  max_rewardless_steps: 1000 # a greedy rally that lasts this long repeats itself for ever
