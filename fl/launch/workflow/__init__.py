"""What the Snakemake rules ask of `fl`. Nothing here imports Snakemake."""
