# @package _global_
# Hessel et al. 2018: every switch is on. The n of its n-step returns is in recipe/*/rainbow/.
agent:
  name: rainbow
  kind: dqn
  family: rainbow
  double: true
  dueling: true
  noisy: true
  head: categorical
storage:
  prioritized: true
