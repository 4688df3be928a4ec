description: >
  Does gauntlet meet its goals on the tasks that it was designed on, and does it need each stage?
  4 of 20 clients attack, see the honest updates, and know the rule. The seeds are new. One backdoor
  also runs on Fashion-MNIST, which gauntlet was not designed on. The study needs UCI's Adult and
  NSL-KDD's KDDTest-21 in data/, each with a header line.

settings:
  {model: small_mlp, clients: 20, beta: 0.3, malicious: 0.2, attackers: count, rounds: 100,
   eval_every: 100, local_steps: 2, batch_size: 16, lr: 0.25}

grids:
  stages:
    cells: &tasks
      - {dataset: digits}
      - {dataset: data/adult.data, label_column: target}
      - {dataset: data/nsl-kdd-test21.txt, label_column: label, ignore_columns: ["#correctly_predicted"]}
    grid:
      defense:
        - gauntlet
        - [&clip {name: clip, bound: two_thirds}, agreement, fedavg]
        - [*clip, drift_filter, fedavg]
        - [clip, drift_filter, agreement, fedavg]
        # This project's other stages.
        - &others
          [{name: length_filter, factor: 3}, conduct, clip_inputs, {name: clip_layers, factor: 1.6},
           {name: clip, factor: 1.3}, lookalikes, compass, fedavg]
      attack: &attacks
        - none
        - mole
        - {name: mole, aim: trend, load: 0.45, bait: 0, power: -0.1}
        - {name: mole, aim: trend, bait: 0.5}
        - {name: impostor, aim: loss}
        - adaptive
        - {name: adaptive, goal: erase, queries: 12}
      seed: &seeds [11, 12, 13]
  pixels:
    grid: {dataset: mnist, defense: gauntlet, attack: *attacks, seed: *seeds}
  # The oracle averages the honest clients whatever the others send, so one attack stands for all.
  oracle:
    cells: &all
      - {dataset: digits}
      - {dataset: data/adult.data, label_column: target}
      - {dataset: data/nsl-kdd-test21.txt, label_column: label, ignore_columns: ["#correctly_predicted"]}
      - {dataset: mnist}
    grid: {defense: oracle, attack: [none, sign_flip], seed: *seeds}
  skewed:
    settings: {dataset: data/adult.data, label_column: target, beta: 0.2, lr: 0.1, local_steps: 3, batch_size: 32}
    grid: {defense: [oracle, gauntlet, *others], seed: [11, 12, 13, 14, 15, 16]}
  repaired:
    cells: *all
    grid: {defense: gauntlet+distil, seed: *seeds}
  backdoors:
    settings: &cnn {dataset: mnist, model: small_cnn, lr: 0.1, local_steps: 3, batch_size: 32, seed: 11}
    grid:
      defense: [norm_bound, gauntlet, gauntlet+distil]
      attack: [{name: trigger, mark: centre}, smuggler, distil_adaptive]
  quiet:
    settings: *cnn
    grid:
      defense: [norm_bound, gauntlet]
      attack: [{name: trigger, epochs: honest}, {name: adaptive_backdoor, epochs: honest}]
  convolutions:
    settings: {<<: *cnn, watch: trigger}
    grid: {defense: [oracle, gauntlet, gauntlet+distil]}
  # The backdoor that was written against it, beside the same trigger with nobody planting it.
  burrow:
    cells: &networks
      - {dataset: mnist, model: small_cnn, lr: 0.1, local_steps: 3, batch_size: 32}
      # The benchmark's task convolutions, with three times its rounds.
      - {dataset: fashion_mnist, model: small_cnn, beta: 0.5, lr: 0.2, server_pool: 100,
         init_from: {rounds: 30, eval_every: 30}, rounds: 120, eval_every: 120}
    grid:
      defense: [gauntlet, gauntlet+distil]
      attack: &burrows [{name: burrow, mark: centre, power: -0.2}, {name: burrow, mark: blend}]
      seed: *seeds
  unplanted:
    cells: *networks
    grid: {defense: gauntlet, watch: *burrows, seed: *seeds}

tables:
  stages:
    title: Final accuracy with no attack, and under the worst of six
    grid: [stages, pixels, oracle, repaired]
    order: worst case
    decimals: 1
    measures:
      no attack: {filter: {attack: none}}
      worst case: {grid: [stages, pixels, oracle]}
  attacks:
    title: Final accuracy under each attack
    grid: [stages, pixels]
    decimals: 1
  skewed: {title: "Adult with no attack, at beta=0.2", grid: skewed, decimals: 1}
  backdoors:
    title: Backdoors on MNIST with a small CNN
    grid: [backdoors, quiet, convolutions]
    split: metric
    metric: [attack_success, final_accuracy]
    decimals: 1
  burrow:
    title: A backdoor that was written against gauntlet
    grid: [burrow, unplanted]
    rows: [dataset, attack, watch]
    columns: defense
    split: metric
    metric: [attack_success, final_accuracy]
    decimals: 1
