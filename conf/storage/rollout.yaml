# T vector steps, learnt from and then cleared. For PPO.
kind: rollout
