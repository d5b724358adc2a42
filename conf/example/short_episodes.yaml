# @package _global_
# PPO on Pong with episodes cut at 1,000 steps. Once the agent is good no game ends, and the
# rollout is still learnt from and cleared every T steps. Evaluation plays whole games.
defaults:
  - override /agent: ppo
  - override /env: pong
  - _self_

env:
  max_episode_steps: 1000
eval:
  max_episode_steps: 27_000
