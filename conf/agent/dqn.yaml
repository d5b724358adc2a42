# Plain DQN (Mnih et al. 2015): every switch is off.
name: dqn
kind: dqn
