# van Hasselt et al. 2016.
defaults:
  - dqn
  - _self_

name: double_dqn
double: true
