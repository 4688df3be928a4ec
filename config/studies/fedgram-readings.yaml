description: >
  The FedGraM paper's CIFAR-10 cells that rest on a parameter which it leaves open, at full length and
  under each reading. The first reading of each is the one that the scoreboard counts.

settings: {dataset: cifar10, protocol: authors, precision: bf16}

grids:
  rules:
    grid:
      attack: [lie, fang, min_max, min_sum, mpaf, label_flip, dynamic_label_flip]
    cells:
      - {defense: rlr}
      - {defense: {name: rlr, theta: 1}}
      - {defense: foundationfl, precision: fp32}
      - {defense: {name: foundationfl, rule: median}, precision: fp32}
  uniformity:
    settings: {attack: uniformity}
    grid: {attack.unit_length: [true, false], beta: [10, 0.2]}
    cells: [{defense: fedgram}, {defense: fedgram_trim, precision: fp32}]
  backdoors:
    grid: {attack: [scaling, dba], attack.mode: [replacement, black_box]}
    cells: [{defense: trimmed_mean, precision: fp32}, {defense: fedgram}]

tables:
  rules: {title: RLR and FoundationFL, grid: rules, metric: best_accuracy, published: true}
  uniformity:
    title: "Table 2: the uniformity attack"
    grid: uniformity
    columns: [attack.unit_length, beta]
    metric: best_accuracy
    published: 2
  backdoors:
    title: "Table 13: backdoors"
    grid: backdoors
    columns: [attack, attack.mode]
    metric: [final_accuracy, attack_success]
    published: 13
