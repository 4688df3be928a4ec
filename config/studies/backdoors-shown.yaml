description: >
  Does each backdoor show what it was published for? Two of a round's ten clients attack a trained
  MLP for 20 rounds, under FedAvg and under a defense that the attack's paper targets. The plain
  trigger is the baseline. No grid reproduces a published number.

settings:
  dataset: mnist
  model: mlp
  normalize: true
  clients: 200
  per_round: 10
  malicious: 0.2
  attackers: count
  rounds: 20
  eval_every: 20
  init_from: {rounds: 100, eval_every: 100}

grids:
  # A longer training plants more, and is easier to filter. So the baseline has both schedules.
  plain:
    grid:
      attack: [trigger, {name: trigger, epochs: honest}]
      defense: [fedavg, norm_bound, multi_krum, flame]
      seed: &seeds [0, 1, 2]
  clipped:
    grid:
      attack:
        - &a3fl {name: a3fl, passes: 10, unlearn_epochs: 2}
        - chameleon
        - &authors_radius {name: chameleon, radius: 5}
        - {name: trigger, mode: constrain_and_scale}
      defense: [fedavg, norm_bound]
      seed: *seeds
  filtered:
    grid: {attack: [cerberus], defense: [fedavg, multi_krum], seed: *seeds}
  # Its authors do not search for the strength. They use 1 on CIFAR-10, and 0.5 on other data.
  layers:
    grid:
      attack: [layerwise, {name: layerwise, strength: 0.5, bisections: 0, poison_epochs: honest}]
      defense: [fedavg, multi_krum, flame]
      seed: *seeds
  lasting:
    settings: {attack_stop: 20, rounds: 100}
    grid: {attack: [trigger, *a3fl, chameleon, *authors_radius], seed: *seeds}
  # IBA's trigger is too faint for MNIST's black and white. Its generator is far smaller here.
  faint:
    settings: {dataset: cifar10, lr: 0.02, init_from: {rounds: 100, eval_every: 100, lr: 0.02}}
    grid:
      attack: [trigger, {name: iba, width: 4, epochs: 2, generator_lr: 0.01}]
      defense: [fedavg, multi_krum]
      seed: *seeds

tables:
  success:
    title: Backdoors on MNIST
    grid: [plain, clipped, filtered, layers]
    <<: &by_attack {rows: attack, columns: defense, split: metric}
    metric: [attack_success, final_accuracy, tpr]
  lasting:
    title: Backdoors on MNIST, 80 rounds after the attack
    grid: lasting
    rows: attack
    columns: []
    metric: [lifespan, attack_success]
  faint:
    title: IBA on CIFAR-10
    grid: faint
    <<: *by_attack
    metric: [attack_success, final_accuracy, tpr]
