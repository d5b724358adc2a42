"""The mathematics, as pure functions. Shapes: B samples, T steps, N envs, A actions, K atoms."""
