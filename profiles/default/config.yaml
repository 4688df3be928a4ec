# Snakemake reads this file on every run. Its keys override those of any other profile.
keep-going: true  # A failed cell stops no other.
nolock: true      # Cells have locks of their own, and a run that ends would delete every run's.
logger: gauntlet  # Progress and causes on the terminal; everything else in .snakemake/log/.
