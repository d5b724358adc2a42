# Schulman et al. 2017.
name: ppo
kind: ppo
