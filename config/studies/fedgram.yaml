description: >
  Every experiment of "FedGraM: Defending Against Untargeted Attacks in Federated Learning via
  Embedding Gram Matrix" at full scale, and the controls that the paper lacks.

# The preset is the cross-device setting: 500 clients, 50 a round, 10% malicious, ResNet-8.
# On a card without bf16, write `precision: fp32`. Rules that take a median or a trimmed mean by
# coordinate have it already: see docs/performance.md.
settings: {preset: fedgram, precision: bf16}

grids:
  main:
    grid:
      dataset: &datasets [cifar10, svhn, cifar100]
      beta: &betas [10, 1, 0.2]
      attack: &seven_attacks [lie, fang, min_max, min_sum, mpaf, label_flip, dynamic_label_flip]
    cells:
      - {defense: fedavg}
      - {defense: trimmed_mean, precision: fp32}
      - {defense: norm_bound}
      - {defense: crfl}
      - {defense: fltrust}
      - {defense: flame}
      - {defense: roni}
      - {defense: bucketing, precision: fp32}
      - {defense: fedrola}
      - {defense: multi_krum}
      - {defense: bulyan, precision: fp32}
      - {defense: foundationfl, precision: fp32}
      - {defense: rfa}
      - {defense: rlr}
      - {defense: fedgram}
  controls:
    grid: {dataset: *datasets, beta: *betas, attack: *seven_attacks, defense: [oracle, random_drop]}
  cross_silo:
    settings: {clients: 50, per_round: 50, model: resnet18, rounds: 1000}
    grid:
      dataset: [cifar10, svhn]
      beta: *betas
      attack: &four_attacks [lie, fang, min_max, min_sum]
    cells: &seven_defenses
      - {defense: fedavg}
      - {defense: trimmed_mean, precision: fp32}
      - {defense: norm_bound}
      - {defense: crfl}
      - {defense: fltrust}
      - {defense: roni}
      - {defense: fedgram}
  shares:
    grid:
      dataset: [cifar10, svhn]
      malicious: [0.05, 0.1, 0.15]
      attack: *four_attacks
    cells: *seven_defenses
  uniformity:
    # FedGraM rejects most attackers who use raw embeddings, and the paper's got through.
    settings: {attack: {name: uniformity, unit_length: true}}
    grid: {dataset: *datasets, beta: [10, 0.2]}
    cells: [{defense: fedgram}, {defense: fedgram_trim, precision: fp32}]
  drop:
    settings: {defense: fedgram}
    grid: {dataset: *datasets, attack: *four_attacks, defense.drop: [0.2, 0.3, 0.4]}
  coverage:
    settings: {defense: fedgram, beta: 0.2}
    grid: {dataset: [cifar10, svhn], attack: *four_attacks, coverage: [1, 0.5, 0.3]}
  coverage_cifar100:
    settings: {defense: fedgram, beta: 0.2, dataset: cifar100}
    grid: {attack: *four_attacks, coverage: [1, 0.5, 0.1]}
  unattacked:
    grid: {dataset: *datasets, beta: *betas, defense: [fedavg, fedgram]}
  # The paper gives attackers no schedule of their own, so they train as long as honest clients.
  backdoors:
    grid:
      dataset: *datasets
      beta: *betas
      attack: [{name: scaling, epochs: honest}, {name: dba, epochs: honest}]
    cells: [{defense: trimmed_mean, precision: fp32}, {defense: fedgram}]
  motivation:
    settings:
      {dataset: cifar10, beta: 0.2, attack: min_sum, rounds: 5, record: [gram_scores, client_accuracy]}

tables:
  table01:
    title: "Table 1: CIFAR-10 by share of attackers"
    grid: shares
    filter: {dataset: cifar10, attack: [lie, fang, min_max], defense: [trimmed_mean, crfl, roni, fedgram]}
    columns: [attack, malicious]
    metric: best_accuracy
    published: 1
  table02:
    title: "Table 2: the uniformity attack"
    grid: uniformity
    columns: [dataset, beta]
    metric: best_accuracy
    published: 2
  table03:
    title: "Table 3: the share that FedGraM drops"
    grid: drop
    rows: [defense, defense.drop]
    split: dataset
    metric: best_accuracy
    compare: defense.drop
    published: 3
  table04: &main_table
    title: "Table 4: CIFAR-10"
    grid: main
    filter: {dataset: cifar10, attack: &first_attacks [lie, fang, label_flip, dynamic_label_flip]}
    columns: [attack, beta]
    metric: best_accuracy
    published: true
  table05:
    <<: *main_table
    title: "Table 5: CIFAR-10"
    filter: {dataset: cifar10, attack: &other_attacks [min_max, min_sum, mpaf]}
  table06: {<<: *main_table, title: "Table 6: SVHN", filter: {dataset: svhn, attack: *first_attacks}}
  table07: {<<: *main_table, title: "Table 7: SVHN", filter: {dataset: svhn, attack: *other_attacks}}
  table08: {<<: *main_table, title: "Table 8: CIFAR-100", filter: {dataset: cifar100, attack: *first_attacks}}
  table09: {<<: *main_table, title: "Table 9: CIFAR-100", filter: {dataset: cifar100, attack: *other_attacks}}
  table10: {<<: *main_table, title: "Table 10: cross-silo CIFAR-10", grid: cross_silo, filter: {dataset: cifar10}}
  table11: {<<: *main_table, title: "Table 11: cross-silo SVHN", grid: cross_silo, filter: {dataset: svhn}}
  table12:
    title: "Table 12: by share of attackers"
    grid: shares
    columns: [attack, malicious]
    split: dataset
    metric: best_accuracy
    published: 12
  table13:
    title: "Table 13: backdoors"
    grid: backdoors
    rows: [beta, defense]
    split: dataset
    metric: [final_accuracy, attack_success]
    published: 13
  overhead:
    title: "Server overhead (the paper: 692.49 ms and 30 MB over FedAvg, on an A100)"
    grid: main
    filter: {dataset: cifar10, beta: 1, attack: lie}
    columns: []
    metric: [screening_ms, peak_memory_mb]
    versus: fedavg
  final-and-best:
    title: Final beside best accuracy
    metric: [final_accuracy, best_accuracy]
    grid: main
    split: [dataset, beta]
  worst-case:
    title: Final accuracy, its worst case and its distance from the controls
    grid: [main, controls]
    split: [dataset, beta]
    metric: final_accuracy
    worst: true
    versus: [oracle, random_drop]
  cross-silo:
    title: Cross-silo final beside best accuracy, and their worst cases
    metric: [final_accuracy, best_accuracy]
    grid: cross_silo
    split: [dataset, beta]
    worst: true
  unattacked:
    title: What FedGraM costs with no attack (Figure 6)
    metric: [final_accuracy, best_accuracy]
    grid: unattacked
    columns: beta
    split: dataset
    versus: fedavg
  detection:
    title: Detection rates
    grid: [main, controls]
    filter: {defense: [fltrust, flame, roni, fedrola, multi_krum, bulyan, fedgram, oracle, random_drop]}
    split: [dataset, beta]
    metric: [tpr, fpr]

figures:
  figure1:
    title: "Figure 1: Gram score and accuracy of each client's model"
    kind: ranking
    grid: motivation
  figure3:
    title: "Figure 3: Tables 4 to 9 as radar charts"
    kind: radar
    grid: main
    filter: {defense: [fedavg, trimmed_mean, norm_bound, crfl, fltrust, roni, fedgram]}
    panels: [dataset, beta]
    metric: best_accuracy
  figure4-left:
    title: "Figure 4, left: the ranks of attackers' scores, CIFAR-10, beta=0.2"
    kind: ranks
    grid: main
    filter: {dataset: cifar10, beta: 0.2, attack: lie, defense: fedgram}
  figure4-middle:
    title: "Figure 4, middle: no attack, CIFAR-10, beta=1"
    grid: unattacked
    filter: {dataset: cifar10, beta: 1}
  figure4-right:
    title: "Figure 4, right: the share that FedGraM drops, CIFAR-10"
    kind: bars
    grid: drop
    filter: {dataset: cifar10}
    series: defense.drop
    metric: best_accuracy
  figure5:
    title: "Figure 5: FedGraM with an auxiliary set that covers some classes, beta=0.2"
    kind: bars
    grid: [coverage, coverage_cifar100]
    series: coverage
    panels: dataset
    metric: best_accuracy
  figure6:
    title: "Figure 6: no attack"
    grid: unattacked
    panels: [dataset, beta]

inspect:
  - {grid: main, filter: {dataset: cifar10, beta: 1, attack: *four_attacks, defense: fedgram}}
  - {grid: uniformity, filter: {dataset: cifar10, beta: 0.2, defense: fedgram}}
