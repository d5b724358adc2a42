"""The typed settings of a run. Nothing here imports torch or Hydra, so mistakes show quickly."""
