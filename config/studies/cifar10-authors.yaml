description: >
  FedGraM's Tables 4 and 5 on CIFAR-10 at beta=1, at full length and as its authors' code runs them:
  each client keeps its BatchNorm buffers, and attacks and defenses see whole state dicts. The cells
  stand in the order of what they teach, so the study can be worked off as far as compute allows.

settings: {dataset: cifar10, protocol: authors, eval_every: 20, precision: bf16}

grids:
  first:
    grid:
      attack: &attacks [min_sum, fang, lie, mpaf, min_max]
      defense: [fedavg, fedgram]
  baselines:
    grid:
      attack: *attacks
    cells:
      - {defense: norm_bound}
      - {defense: fltrust}
      - {defense: trimmed_mean, precision: fp32}
      - {defense: multi_krum}
      - {defense: crfl}
      - {defense: rfa}
      - {defense: foundationfl, precision: fp32}
      - {defense: rlr}
      - {defense: roni}
      - {defense: flame}
      - {defense: fedrola}
      - {defense: bulyan, precision: fp32}
      - {defense: bucketing, precision: fp32}
  # This cell ran on a CPU.
  float32:
    settings: {attack: min_sum, defense: fedgram, precision: fp32}
  # The paper gives no theta.
  readings:
    grid: {attack: *attacks, defense: [{name: rlr, theta: 1}]}

tables:
  accuracy:
    title: CIFAR-10 after 2,000 rounds, under the authors' protocol
    grid: [first, float32]
    metric: best_accuracy
    published: true
  baselines:
    title: The other defenses
    grid: [baselines, readings]
    metric: best_accuracy
    published: true
  detection:
    title: Detection rates
    filter: {defense: fedgram}
    rows: attack
    columns: []
    metric: [tpr, fpr]

figures:
  curves:
    title: CIFAR-10, beta=1, 10% attackers, under the authors' protocol
    grid: [first, float32]
    panels: attack
    published: true
