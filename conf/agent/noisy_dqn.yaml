# Fortunato et al. 2018. Epsilon is 0 unless you set it.
defaults:
  - dqn
  - _self_

name: noisy_dqn
noisy: true
