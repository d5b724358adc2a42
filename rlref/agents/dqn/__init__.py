"""One DQN class, whose network, head, bootstrap rule and replay are independent choices."""
