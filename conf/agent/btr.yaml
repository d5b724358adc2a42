# @package _global_
# Beyond The Rainbow (Clark et al. 2025). Its torso and its numbers come with recipe=paper.
agent:
  name: btr
  kind: dqn
  family: btr
  dueling: true
  noisy: true
  head: implicit
  munchausen: true
  epsilon:
    start: 1 # beside the noise
storage:
  prioritized: true
