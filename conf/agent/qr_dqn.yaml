# Dabney et al. 2018.
defaults:
  - dqn
  - _self_

name: qr_dqn
head: quantile
