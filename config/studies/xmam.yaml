description: >
  Every experiment of "XMAM: X-raying Models with A Matrix to Reveal Backdoor Attacks for Federated
  Learning" (arXiv 2212.13675) at full scale. As in the paper, cells start from a trained
  model: a VGG9 for CIFAR-10 and a LeNet for MNIST.

# The preset has 200 clients, 30 a round, of which 20% attack, and beta=0.5.
# Watching `semantic` keeps the green cars, its test images among them, out of the pretraining.
settings: {preset: xmam, dataset: cifar10, init_from: {rounds: 2000, lr: 0.02, watch: semantic}}

grids:
  unattacked:
    grid:
      defense: &seven_defenses [fedavg, krum, multi_krum, ndc, rfa, {name: rsa, rate: 0.00005}, xmam]
  # The paper's FedAvg*: nobody plants the backdoor whose success is measured.
  baseline:
    grid:
      watch: &backdoors [trigger, semantic, edge_case]
  backdoors:
    grid: {attack: *backdoors, attack.mode: [black_box, pgd, smp], defense: *seven_defenses}
  adaptive:
    settings: {malicious: 0.4}
    grid: {attack: &adaptive [krum_adaptive, xmam_adaptive], defense: *seven_defenses}
  adaptive_mnist:
    settings: {dataset: mnist, init_from: {rounds: 50, lr: 0.05, eval_every: 50}, malicious: 0.4}
    grid: {attack: *adaptive, defense: *seven_defenses}
  tolerance:
    settings: {defense: xmam}
    grid:
      attack: *backdoors
      attack.mode: [black_box, pgd]
      malicious: &shares [0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5]
  tolerance_adaptive:
    settings: {defense: xmam}
    grid: {attack: *adaptive, malicious: *shares}
  # One round each, for single figures. A pretraining inherits per_round unless it has its own.
  slous:
    settings:
      {rounds: 1, per_round: 10, init_from.per_round: 30, malicious: 0.3, attack: edge_case, record: slous}
  green_cars:
    settings: {rounds: 1, watch: semantic, record: classes}
  projections:
    settings:
      rounds: 1
      per_round: 100
      init_from.per_round: 30
      attack: {name: edge_case, mode: pgd}
      record: [update_pca, slous]
    grid: {attack.radius: [1, 0.5, 0.05]}
  shrinking:
    settings: {rounds: 1, malicious: 0.4, record: lambda_path}
    grid: {attack: *adaptive}

tables:
  table2:
    title: "Table 2: screening time, with XMAM's forward passes included"
    grid: unattacked
    columns: []
    metric: screening_ms
  unattacked:
    title: No attack
    grid: unattacked
    columns: []
    metric: [final_accuracy, best_accuracy, fpr]
  baseline:
    title: Backdoor success with no attacker
    grid: baseline
    columns: watch
    metric: attack_success
  backdoors:
    title: Backdoors after the last round
    grid: backdoors
    columns: [attack, attack.mode]
    split: metric
    metric: [attack_success, final_error, tpr, fpr]
    worst: true
  adaptive:
    title: Adaptive attacks by 40% of the clients
    grid: [adaptive, adaptive_mnist]
    split: dataset
    metric: [final_accuracy, best_accuracy, tpr]
  tolerance:
    title: XMAM by share of attackers
    grid: tolerance
    rows: malicious
    columns: [attack, attack.mode]
    split: metric
    metric: [attack_success, tpr]
  tolerance-adaptive:
    title: XMAM by share of adaptive attackers
    grid: tolerance_adaptive
    rows: malicious
    metric: [final_error, tpr]

figures:
  figure04:
    title: "Figure 4: the SLOUs of 10 clients, 3 of which attack"
    kind: slous
    grid: slous
    labels: &classes [airplane, automobile, bird, cat, deer, dog, frog, horse, ship, truck]
  figure06:
    title: "Figure 6: no attack"
    grid: unattacked
    metric: error
  figure07:
    title: >-
      Figure 7: what a clean model takes green cars for (the paper: automobile 33.6%, bird 29%,
      frog 25.2%)
    kind: classes
    grid: green_cars
    labels: *classes
  figure08:
    title: "Figure 8: updates and SLOUs of 100 clients, 20 of which attack"
    kind: pca
    grid: projections
    panels: attack.radius
  figure09:
    title: "Figure 9: attack success"
    grid: backdoors
    panels: [backdoor, attack.mode]
    metric: attack_success
    reference: {grid: baseline}
  figure10:
    title: "Figure 10: test error under backdoors"
    grid: backdoors
    panels: [backdoor, attack.mode]
    metric: error
    reference: {grid: baseline}
  figure11-updates:
    title: "Figure 11: updates as the Krum-adaptive attack shrinks"
    kind: lambda_path
    grid: shrinking
    filter: {attack: krum_adaptive}
    space: updates
  figure11-slous:
    title: "Figure 11: SLOUs as the XMAM-adaptive attack shrinks"
    kind: lambda_path
    grid: shrinking
    filter: {attack: xmam_adaptive}
    space: slous
  figure12:
    title: "Figure 12: the Krum-adaptive attack by 40% of the clients"
    grid: [adaptive, adaptive_mnist]
    filter: {attack: krum_adaptive}
    panels: dataset
    metric: error
  tolerance:
    title: XMAM by share of attackers
    kind: lines
    grid: tolerance
    series: attack
    x: malicious
    panels: attack.mode
    metric: attack_success
  tolerance-adaptive:
    title: XMAM by share of adaptive attackers
    kind: lines
    grid: tolerance_adaptive
    series: attack
    x: malicious
    metric: final_error

inspect:
  - {grid: backdoors, filter: {attack: trigger, defense: xmam}}
  - {grid: adaptive, filter: {defense: [krum, xmam]}}
