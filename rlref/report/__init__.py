"""Tables and figures from run folders. Nothing here imports torch or Hydra."""
