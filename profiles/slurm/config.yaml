# How Snakemake talks to SLURM. What each job asks for (partition, account, QOS, GPUs, memory,
# time) is the `slurm` section of config/config.yaml.
executor: gauntlet
jobs: 50          # queued and running at once
local-cores: 2    # for downloads, partitions and tables, which run on the login node
retries: 3        # for failures that another job may cure; each resumes from a checkpoint
scheduler: greedy
latency-wait: 60
max-jobs-per-timespan: 10/1s
seconds-between-status-checks: 20
