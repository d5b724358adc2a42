# hydra/launcher=slurm: one Slurm job per run, in an array. A job that is pre-empted or runs out of
# time saves, is requeued and continues. Change any key as hydra.launcher.KEY=VALUE.
defaults:
  - submitit_slurm

partition: null # the cluster's default
account: null
timeout_min: 240 # of one stretch; a longer run is requeued
signal_delay_s: 120 # the warning before the time limit, in which the run saves
max_num_timeout: 100 # requeues after a time-out
cpus_per_task: 2
mem_gb: 8 # `rlref check` prints what a run needs
gpus_per_node: null
stderr_to_stdout: true
additional_parameters:
  requeue: true # some clusters turn it off by default
