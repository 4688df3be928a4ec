description: >
  FedGraM's cross-device setting on CIFAR-10 at beta=1, cut from 2,000 rounds to 100. It shows the
  start of training, and is no reproduction of the paper's figures.

settings: {dataset: cifar10, rounds: 100, precision: bf16}

grid:
  attack: [none, lie, fang, min_sum]
  defense: [fedavg, fedgram]

tables:
  accuracy:
    title: CIFAR-10 after 100 rounds
    split: metric
    metric: [final_accuracy, best_accuracy]
    worst: true
  detection:
    title: Detection rates
    filter: {defense: fedgram}
    rows: attack
    columns: []
    metric: [tpr, fpr]

figures:
  curves:
    title: CIFAR-10, beta=1, 10% attackers, the first 100 rounds
    panels: attack
  detection:
    title: Attackers that FedGraM rejects in each round
    filter: {attack: [lie, fang, min_sum], defense: fedgram}
    panels: attack
    metric: tpr
