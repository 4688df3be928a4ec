"""Getting cells trained: by local workers or on SLURM, for the workflow, sweeps and audits."""
