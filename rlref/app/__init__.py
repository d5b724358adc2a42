"""The commands: from typed words, through Hydra and the recipes, to a running job."""
