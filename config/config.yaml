# Any key here can also be given on the command line: snakemake --config results_dir=DIR
# docs/studies.md has the keys for overrides, slices and stale cells.

# What `snakemake` runs without a target: names that `fl list studies` shows, or paths.
studies: [fedgram, xmam]

results_dir: results
data_dir: null  # Where named data sets are kept. null: as the study says, else data/.

# What a training job asks of SLURM, in the workflow and in `fl sweep --slurm`.
# For one run: snakemake --profile slurm --config slurm='{gpus: 0, minutes: 30}'
slurm:
  partition: null       # null: the cluster's default
  account: null
  qos: null
  constraint: null      # node features, as in sbatch --constraint
  gpus: 1               # 0 trains on CPUs
  gpu_type: null        # as sinfo -o %G names it, such as a100
  gres: null            # true asks for those with --gres, not --gpus; text is sent as it is
  cpus: 1               # raised to workers x threads
  memory_mb: 8000       # null: no request, for any model; doubled after a job runs out,
  max_memory_mb: 64000  # up to this
  minutes: 240          # at most the site's limit; doubled after a job runs out of time,
  max_minutes: null     # up to this
  max_jobs: null        # queued and running at once, if fewer than the profile's 50
  extra: []             # more sbatch options, such as [--exclude=node7, --mem-per-cpu=4G]
  setup: []             # shell lines that each job runs first, such as [module load gcc]
  pack: 1               # cells in one job; memory and minutes are for the whole job
  workers: 1            # how many of them train at once, sharing the job's GPUs
  by_model:             # any of the above but max_jobs, for the cells of one model
    resnet18: {memory_mb: 16000}

# The same two keys for runs on this machine. Packing saves a start-up for each short cell.
local:
  pack: null            # null: short cells share jobs of a few minutes, at least one for each core
  workers: 1
