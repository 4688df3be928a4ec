description: >
  The worst case of every defense on scikit-learn's digits, with 20% attackers. Gauntlet meets 18
  untargeted attacks. A rival meets only those most likely to be its worst, mostly with one seed, so
  its true worst case can be lower. Gauntlet was designed on seeds 0 to 2, which are not used here.

settings:
  {dataset: digits, model: resnet8, clients: 40, per_round: 20, local_steps: 2, rounds: 30,
   malicious: 0.2, eval_every: 10, knowledge: all}

grids:
  gauntlet:
    grid:
      defense: gauntlet
      attack: [lie, fang, min_max, min_sum, mpaf, label_flip, dynamic_label_flip, uniformity,
               krum_adaptive, xmam_adaptive, sign_flip, ipm, mimic, poisonedfl, head_only,
               bn_poison, adaptive, camouflage]
      beta: &betas [1, 0.2]
      seed: &seeds [10, 11, 12]
  # The oracle averages the honest clients whatever the others send, so one attack stands for all.
  oracle:
    grid: {defense: oracle, attack: sign_flip, beta: *betas, seed: *seeds}
  unattacked:
    grid: {defense: [gauntlet, oracle], attack: none, beta: *betas, seed: *seeds}
  fltrust:
    settings: {defense: fltrust, attack: {name: camouflage, examples: 100, quantile: 1}}
    grid: {beta: *betas, seed: *seeds}
  rivals:
    grid:
      defense: &rivals
        [fedavg, fedgram, fedgram_trim, xmam, trimmed_mean, median, norm_bound, ndc, crfl, fltrust,
         flame, roni, bucketing, fedrola, krum, multi_krum, bulyan, foundationfl, rfa, rlr, rsa,
         nnm+trimmed_mean, arc+nnm+trimmed_mean, centered_clipping, dnc, signguard, alignins]
      attack: adaptive
      beta: *betas
      seed: 10
  fedgram:
    grid: {defense: fedgram, attack: head_only, beta: *betas, seed: *seeds}
  statistics:
    grid: {defense: fltrust, attack: bn_poison, beta: *betas, seed: *seeds}
  backdoor:
    grid: {defense: [gauntlet, oracle], attack: trigger, beta: *betas, seed: *seeds}
  rivals-backdoor:
    grid: {defense: *rivals, attack: trigger, beta: *betas, seed: 10}
  rivals-unattacked:
    grid: {defense: *rivals, attack: none, beta: *betas, seed: 10}

tables:
  leaderboard:
    title: Final accuracy on digits under each defense's worst attack
    split: beta
    order: worst case
    measures:
      no attack: {filter: {attack: none}}
      worst case:
        grid: &untargeted [gauntlet, oracle, fltrust, rivals, fedgram, statistics]
      minus oracle: {grid: *untargeted, versus: oracle}
      backdoor success: {filter: {attack: trigger}, metric: attack_success}
  gauntlet:
    title: Gauntlet under each attack
    filter: {defense: gauntlet}
    rows: attack
    columns: beta
    metric: [final_accuracy, tpr, fpr]
