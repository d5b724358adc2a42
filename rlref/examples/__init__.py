"""Envs that the example configs use."""
