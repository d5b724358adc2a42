"""Digests of the user's data and code, which are the same in every process."""
