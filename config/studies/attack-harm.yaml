description: >
  Each attack against plain FedAvg, beside the unattacked run: on digits where it can run there,
  and in a small federation on CIFAR-10 otherwise. One seed, so it shows that an attack works, not how it
  ranks.
settings:
  model: resnet8
  defense: fedavg
  attackers: count
  eval_every: 10
grids:
  digits:
    settings: &digits
      dataset: digits
      clients: 40
      per_round: 20
      local_steps: 2
      rounds: 30
      beta: 0.2
      malicious: 0.2
    grid:
      attack:
        - none
        - lie
        - fang
        - min_max
        - min_sum
        - mpaf
        - label_flip
        - dynamic_label_flip
        - uniformity
        - krum_adaptive
        - xmam_adaptive
        - adaptive
        - head_only
        - bn_poison
        - sign_flip
        - ipm
        - mimic
        - poisonedfl
  # These attacks stay small on purpose, to pass robust rules, and a mean shrinks them by m/n.
  digits-stronger:
    settings: *digits
    grid:
      attack:
        - {name: lie, strength: 10}
        - {name: min_sum, strength: 10}
        - {name: sign_flip, strength: 10}
        - {name: ipm, epsilon: 10}
        - {name: mimic, strength: 10}
  # Poisoned labels give updates of ordinary length, so only the number of attackers adds force.
  digits-more-attackers:
    settings: *digits
    grid:
      malicious: 0.4
      attack: [label_flip, dynamic_label_flip]
  digits-backdoors:
    settings: *digits
    grid:
      attack:
        - trigger
        - {name: trigger, mode: pgd}
        - {name: trigger, mode: pgd, radius: 0.05}
        - {name: trigger, mode: smp}
        - {name: trigger, mode: replacement}
        - scaling
        - dba
        - neurotoxin
  digits-unattacked:
    settings: *digits
    grid:
      watch: [trigger, scaling]
  cifar10-backdoors:
    settings: &cifar10
      {dataset: cifar10, clients: 200, per_round: 10, local_steps: 10, rounds: 20, malicious: 0.2,
       precision: bf16}
    grid:
      attack: [{name: semantic, epochs: honest}, {name: edge_case, epochs: honest}]
  cifar10-unattacked:
    settings: *cifar10
    grid:
      watch: [semantic, edge_case]
tables:
  untargeted:
    title: Accuracy of FedAvg under each untargeted attack
    grid: [digits, digits-stronger, digits-more-attackers]
    rows: [attack, malicious]
    columns: []
    metric: [final_accuracy, best_accuracy]
  backdoors:
    title: Backdoor success and accuracy of FedAvg, attacked and unattacked
    grid: [digits-backdoors, digits-unattacked, cifar10-backdoors, cifar10-unattacked]
    rows: [dataset, backdoor, attack]
    columns: []
    metric: [attack_success, final_accuracy]
