# A ring of past steps, sampled at a fixed ratio. For DQN.
kind: replay
