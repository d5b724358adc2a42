"""Everything round the training loop: the folder, saving, logging, signals and memory."""
