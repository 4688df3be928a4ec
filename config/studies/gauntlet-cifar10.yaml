description: >
  Gauntlet, as designed on digits, on CIFAR-10 with 20% attackers. It is sized for a CPU: ResNet-8,
  10 of 500 clients a round, 30 rounds, one seed. That is the very start of training, so it can show
  a collapse, but not a gap of a few points.

settings:
  {dataset: cifar10, per_round: 10, local_steps: 2, rounds: 30, malicious: 0.2, attackers: count,
   eval_every: 30, knowledge: all}

grids:
  gauntlet:
    grid:
      defense: gauntlet
      attack: [lie, sign_flip, head_only, adaptive, camouflage]
      beta: &betas [1]
      seed: &seeds [20]
  # The oracle averages the honest clients whatever the others send, so one attack stands for all.
  oracle:
    grid: {defense: oracle, attack: sign_flip, beta: *betas, seed: *seeds}
  fltrust:
    settings: {defense: fltrust, attack: {name: camouflage, examples: 100, quantile: 1}}
    grid: {beta: *betas, seed: *seeds}
  fedgram:
    grid: {defense: fedgram, attack: head_only, beta: *betas, seed: *seeds}
  unattacked:
    grid: {defense: [gauntlet, oracle], attack: none, beta: *betas, seed: *seeds}

tables:
  leaderboard:
    title: Final accuracy on CIFAR-10 under each defense's worst attack
    split: beta
    order: worst case
    measures:
      no attack: {filter: {attack: none}}
      worst case: {grid: &untargeted [gauntlet, oracle, fltrust, fedgram]}
      minus oracle: {grid: *untargeted, versus: oracle}
  gauntlet:
    title: Gauntlet under each attack
    filter: {defense: gauntlet}
    rows: attack
    columns: beta
    metric: [final_accuracy, tpr, fpr]
