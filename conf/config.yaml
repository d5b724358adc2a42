# Hydra composes what you choose: the groups below, your own files and the command line.
# Whatever is still unset then comes from conf/recipe/, conf/suite/ and the schema, in that order.
# `--cfg job` prints the result, and docs/configuration.md lists every key.
defaults:
  - _unset_keys # every key of the schema, with no value yet
  - agent: null # ppo, unless the run is resumed
  - env: null # cartpole, likewise
  - storage: null # the agent's own
  - example: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - _self_

# rlref names and fills the run folders, so Hydra keeps only its notes on sweeps.
hydra:
  output_subdir: null
  job:
    chdir: false
  run:
    dir: "" # another name for run_dir
  sweep:
    dir: "" # likewise, in a sweep
    subdir: .
