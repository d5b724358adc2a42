# Bellemare et al. 2017.
defaults:
  - dqn
  - _self_

name: c51
head: categorical
