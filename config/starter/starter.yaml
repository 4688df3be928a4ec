# Run it with `snakemake --cores all`. After an edit of the plugin, add `--config rerun_stale=true`.
description: >
  The defense in plugins/starter.py beside FedAvg and the median, on 8x8 digits. One seed, few
  rounds and no tuning: an illustration, not a result.
plugins: [../../plugins/starter.py]
settings:  # `fl list settings` shows all of them.
  dataset: digits
  model: mlp
  clients: 20
  per_round: 10
  malicious: 20%
  rounds: 30
grid:  # A cell is trained for each combination. `fl list` shows the attacks and defenses.
  attack: [none, lie, mpaf]
  defense: [fedavg, median, starter]
tables:
  accuracy: {title: Final accuracy by defense and attack, metric: final_accuracy}
figures:
  curves: {kind: curves, panels: attack}
inspect:  # The report shows these cells round by round.
  - filter: {defense: starter, attack: [lie, mpaf]}
