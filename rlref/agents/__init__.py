"""The agents: how to act, and how to learn from a batch."""
