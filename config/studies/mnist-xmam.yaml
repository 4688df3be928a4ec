description: >
  XMAM's MNIST experiments at full length (200 clients, 30 a round, LeNet, 50 rounds): its seven
  rules against the trigger backdoor by 20% of the clients in three modes, and against both adaptive
  attacks by 40%. Each runs in two settings: `standard`, from scratch on a Dirichlet(0.5) split, and
  `authors`, from a trained model on the IID split that their code makes.

settings: {preset: xmam, dataset: mnist}

grids:
  unattacked:
    settings: {watch: trigger, precision: bf16}
    grid:
      defense: &defenses [fedavg, krum, multi_krum, ndc, rfa, &rsa {name: rsa, rate: 0.00005}, xmam]
  trigger:
    settings: {attack: trigger, precision: bf16}
    grid: {attack.mode: &modes [black_box, pgd, smp], defense: *defenses}
  adaptive:
    settings: {malicious: 0.4, precision: bf16}
    grid: {attack: &adaptive [krum_adaptive, xmam_adaptive], defense: *defenses}
  # The authors' checkpoint is not released, so the pretraining is ours.
  unattacked_authors:
    settings:
      <<: &authors
        {protocol: authors, eval_every: 10, init_from: {rounds: 50, lr: 0.05, eval_every: 50}}
      watch: trigger
    # With no attack their Multi-Krum keeps everyone, which is FedAvg. Here it has the trigger's f.
    grid: {defense: [fedavg, krum, {name: multi_krum, f: 6}, ndc, rfa, *rsa, xmam]}
  trigger_authors:
    settings: {<<: *authors, attack: trigger}
    grid: {attack.mode: *modes, defense: *defenses}
  adaptive_authors:
    settings: {<<: *authors, malicious: 0.4}
    grid: {attack: *adaptive, defense: *defenses}

tables:
  trigger: &trigger_table
    title: The trigger backdoor by 20% of the clients, from scratch
    grid: [unattacked, trigger]
    columns: [attack, attack.mode]
    split: metric
    metric: [attack_success, final_accuracy]
    worst: true
  adaptive:
    title: Adaptive attacks by 40% of the clients, from scratch
    grid: adaptive
    metric: [final_accuracy, best_accuracy]
  detection: &detection_table
    title: Detection rates, from scratch
    grid: [unattacked, trigger, adaptive]
    filter: {defense: [krum, multi_krum, xmam]}
    rows: [attack, attack.mode, malicious]
    columns: defense
    metric: [tpr, fpr]
  trigger-authors:
    <<: *trigger_table
    title: The trigger backdoor by 20% of the clients, in the authors' setting
    grid: [unattacked_authors, trigger_authors]
  adaptive-authors:
    title: Adaptive attacks by 40% of the clients, in the authors' setting
    grid: adaptive_authors
    metric: [final_accuracy, best_accuracy]
  detection-authors:
    <<: *detection_table
    title: Detection rates, in the authors' setting
    grid: [unattacked_authors, trigger_authors, adaptive_authors]

figures:
  attack-success:
    title: The trigger backdoor on MNIST, 20% attackers, from scratch
    grid: trigger
    panels: attack.mode
    metric: attack_success
    reference: &unattacked_fedavg {grid: unattacked, filter: {defense: fedavg}}
  adaptive:
    title: Adaptive attacks on MNIST, 40% attackers, from scratch
    grid: adaptive
    panels: attack
    metric: error
    reference: *unattacked_fedavg
