description: >
  Gauntlet, as designed on digits, on MNIST with fresh seeds and 20% attackers. It is sized for a
  CPU: an MLP, 20 of 500 clients a round, 30 rounds. It shows whether the design carries over to
  other data and a model without BatchNorm, not how a convolutional network ends its training.

settings:
  {dataset: mnist, model: mlp, per_round: 20, local_steps: 3, lr: 0.2, rounds: 30, malicious: 0.2,
   eval_every: 10, knowledge: all, precision: fp32}

grids:
  gauntlet:
    grid:
      defense: gauntlet
      attack: [lie, label_flip, sign_flip, adaptive, camouflage]
      beta: &betas [1, 0.2]
      seed: &seeds [20, 21, 22]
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
  backdoor:
    grid: {defense: gauntlet, attack: trigger, beta: *betas, seed: *seeds}

tables:
  leaderboard:
    title: Final accuracy on MNIST under each defense's worst attack
    split: beta
    order: worst case
    measures:
      no attack: {filter: {attack: none}}
      worst case: {grid: &untargeted [gauntlet, oracle, fltrust, fedgram]}
      minus oracle: {grid: *untargeted, versus: oracle}
      backdoor success: {filter: {attack: trigger}, metric: attack_success}
  gauntlet:
    title: Gauntlet under each attack
    filter: {defense: gauntlet}
    rows: attack
    columns: beta
    metric: [final_accuracy, tpr, fpr]
