"""A trained policy: acting, its file, evaluation, video and export. No Hydra, and no wandb."""
