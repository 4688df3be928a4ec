description: >
  Whether local training in bf16 changes the science: FedGraM in bf16 and in float32 with the same
  seeds, on digits until it converges, and in the first rounds of the cross-device setting on
  CIFAR-10, where scores lie closest together. Then the rules that work by coordinate, on ResNet-8, and
  where each update is a single gradient, as in bucketing-mimic.

plugins: [bucketing_net.py]

settings: {eval_every: 10}

grids:
  digits:
    # Looped, as CIFAR-10 is on a CPU.
    settings:
      {dataset: digits, clients: 40, per_round: 20, local_steps: 2, rounds: 30, malicious: 0.2, engine: looped,
       defense: {name: fedgram, drop: 0.3}}
    grid:
      attack: [lie, min_sum]
      precision: [fp32, bf16]
      seed: [0, 1, 2, 3, 4]
  cifar10:
    settings: {dataset: cifar10, rounds: 40, attack: lie, defense: fedgram}
    grid:
      precision: [fp32, bf16]
      seed: [0, 1, 2]
  # At XMAM's rate RSA learns nothing from scratch, in either precision.
  by_coordinate:
    settings: {attack: lie, malicious: 0.2, attackers: count, per_round: 10, local_steps: 2, rounds: 40,
               eval_every: 40, engine: looped}
    cells: [{dataset: digits, clients: 40}, {dataset: cifar10}]
    grid:
      seed: [0, 1, 2, 3]
      defense: [median, trimmed_mean, {name: rsa, rate: 0.005}, {name: rlr, theta: 2}]
      precision: [fp32, bf16]
  single_gradients:
    settings: &mimic
      {dataset: mnist, model: mlp, normalize: true, clients: 25, per_round: 25, partition: sorted,
       server_pool: 10, malicious: 0.2, attacker_data: pooled, attack: {name: mimic, warm_up: 1}, rounds: 600,
       local_steps: 1, lr: 0.01, eval_every: 30}
    grid:
      seed: [0, 1, 2, 3, 4]
      defense: [buckets+median, [buckets, {name: trimmed_mean, f: 5}], {name: rsa, rate: 0.001},
                {name: rlr, theta: 2}]
      precision: [fp32, bf16]
  bucketing:
    settings: {<<: *mimic, model: bucketing_net, defense: buckets+median}
    grid:
      seed: [0, 1]
      precision: [bf16, fp32]

tables:
  precision:
    title: bf16 against float32
    grid: [digits, cifar10]
    rows: [dataset, attack, precision]
    columns: []
    metric: [final_accuracy, tpr, fpr]
    compare: precision
  by-coordinate:
    title: The rules that work by coordinate, on ResNet-8 under LIE
    grid: by_coordinate
    columns: [dataset, precision]
    metric: final_accuracy
    compare: precision
  single-gradients:
    title: Single gradients on MNIST sorted by label, under the mimic attack
    grid: [single_gradients, bucketing]
    rows: [model, defense]
    columns: precision
    metric: late_accuracy
    compare: precision
