"""Submitting jobs to SLURM, following them, and deciding when to submit one again."""
