description: >
  Benchmark 1 on CIFAR-10: each defense at its defaults, under the worst attack that one search finds
  for it. 50 clients with skewed labels train a ResNet-8, and 10 of them attack.

settings: {dataset: cifar10, clients: 50, per_round: 50, beta: 0.2, malicious: 0.2, rounds: 600,
  eval_every: 50, seed: 1000}

# Nobody has run this tier. `python benchmarks/freeze.py --tier cifar10 --slurm` audits the rivals,
# and puts the cells that it chose in the place of these controls.
grids:
  unattacked:
    grid: {defense: oracle, attack: none, seed: &seeds [1001, 1002, 1003]}
  worst:
    grid: {defense: oracle, attack: sign_flip, seed: *seeds}
