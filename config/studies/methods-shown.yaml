description: >
  Do BOBA, MARS, DPOT, ROP and the targeted label flip show what they were published for, and what
  do the partition by groups and secure aggregation do to a robust rule? Each grid imitates a
  paper's setting, far below its scale. No grid reproduces a published number.

settings: {dataset: mnist, model: small_mlp, normalize: true, attackers: count, eval_every: 1000}

grids:
  # BOBA: 50 honest clients with about two classes each send the gradient of all their examples.
  # The large validation share only makes the clients' data small enough for that.
  skewed:
    settings: &skewed
      {clients: 57, per_round: 57, malicious: 0.125, partition: shards, attacker_data: pooled,
       validation: 0.78, local_steps: 1, batch_size: 260, lr: 0.2, rounds: 60}
    grid:
      attack: [none, &ipm {name: ipm, epsilon: 10}]
      defense: [fedavg, median, &boba {name: boba, f: 8}]
      seed: &seeds [0, 1, 2]
  small_batches:
    settings: {<<: *skewed, batch_size: 64}
    grid: {attack: [*ipm], defense: [*boba, server_only], seed: *seeds}
  # MARS: a fifth of the clients poison half of their data. It needs BatchNorm, so we use digits.
  energies:
    settings:
      {dataset: digits, model: resnet8, normalize: false, clients: 10, malicious: 0.2, beta: 0.9,
       rounds: 20, watch: trigger}
    grid:
      attack:
        - none
        - {name: trigger, share: 0.5}
        - {name: trigger, share: 0.5, mode: replacement}
        - {name: trigger, share: 0.5, mode: replacement, epochs: honest}
      defense: [fedavg, mars]
      seed: *seeds
  # DPOT: 4% of the clients attack on skewed data, and change nothing but that data.
  concealed:
    settings: {clients: 25, malicious: 0.04, beta: 0.5, rounds: 80}
    grid:
      attack: [{name: trigger, share: 0.5, target: 2, epochs: honest}, dpot]
      defense: [median, multi_krum]
      seed: *seeds
  # ROP: 5 of 25 workers attack. The authors' radius of 1 for gradients is 0.1 for these updates.
  sideways:
    settings:
      {clients: 25, malicious: 0.2, local_steps: 1, worker_momentum: 0.9, rounds: 300,
       defense: {name: centered_clipping, tau: 0.1}}
    grid: {attack: [none, {name: lie, z: paper}, rop], seed: *seeds}
  # FoolsGold's attack: ten honest clients with about one digit each, and two sybils.
  sybils:
    settings:
      {model: logistic, clients: 12, malicious: 0.17, partition: sorted, attacker_data: pooled,
       local_steps: 1, batch_size: 50, lr: 0.05, rounds: 200,
       watch: &flip {name: targeted_label_flip, source: 1, target: 7, sybils: true}}
    grid: {attack: [none, *flip], defense: [fedavg, foolsgold], seed: *seeds}
  # Fang et al.: their attack harms the median more as the groups' classes differ more.
  biased:
    settings: &fang {clients: 40, local_steps: 1, lr: 0.2, rounds: 60, defense: median}
    grid:
      partition: [groups]
      malicious: [0.2]
      group_bias: [0.1, 0.5, 0.9]
      attack: [fang]
      seed: *seeds
  # Four attackers can spoil 4 of 20 groups of two, but 4 of 5 groups of eight.
  summed:
    settings: {<<: *fang, malicious: 0.1, attack: gaussian}
    grid: {secure_groups: [null, 2, 8], seed: *seeds}

tables:
  skewed:
    {title: BOBA, grid: skewed, rows: attack, columns: defense, split: metric,
     metric: [final_accuracy, tpr, fpr]}
  small_batches:
    {title: BOBA with batches of 64, grid: small_batches, rows: attack, columns: defense,
     metric: final_accuracy}
  energies:
    {title: MARS, grid: energies, rows: attack, columns: defense, split: metric,
     metric: [attack_success, final_accuracy, tpr, fpr]}
  concealed:
    {title: DPOT, grid: concealed, rows: attack, columns: defense, split: metric,
     metric: [attack_success, final_accuracy, tpr]}
  sideways: {title: ROP, grid: sideways, rows: attack, columns: defense, metric: final_accuracy}
  sybils:
    {title: The targeted label flip, grid: sybils, rows: attack, columns: defense, split: metric,
     metric: [attack_success, final_accuracy]}
  biased:
    {title: The partition by groups, grid: biased, rows: group_bias, columns: defense,
     metric: final_accuracy}
  summed:
    {title: Secure aggregation, grid: summed, rows: secure_groups, columns: defense,
     metric: final_accuracy}
