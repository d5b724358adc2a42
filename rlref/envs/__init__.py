"""Making, wrapping, stepping and checking envs."""
