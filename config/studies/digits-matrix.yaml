description: >
  FedGraM's 15 defenses, XMAM and two controls against seven untargeted attacks by 20% of the
  clients, on scikit-learn's digits. A small setting of our own, not a reproduction of either paper.

settings:
  {dataset: digits, model: resnet8, clients: 40, per_round: 20, local_steps: 2, rounds: 30, malicious: 0.2}

grid:
  attack: [none, lie, fang, min_max, min_sum, mpaf, label_flip, dynamic_label_flip]
  # Each rule allows for 30% attackers, as in FedGraM's paper. With 20 clients a round, Bulyan allows
  # an f of 4 at most. FoundationFL is as its equations print it, which is not our default.
  defense: [fedavg, {name: trimmed_mean, f: 6}, norm_bound, crfl, fltrust, flame, {name: roni, f: 6},
            {name: bucketing, f: 3}, fedrola, {name: multi_krum, f: 6}, {name: bulyan, f: 4},
            {name: foundationfl, f: 6, pick: highest}, rfa, rlr, {name: fedgram, drop: 0.3}, xmam,
            oracle, {name: random_drop, drop: 0.3}]
  seed: [0, 1, 2]

tables:
  accuracy:
    title: Final accuracy
    metric: final_accuracy
    worst: true
    versus: [oracle, random_drop]
  final-and-best:
    title: Final beside best accuracy
    metric: [final_accuracy, best_accuracy]
  detection:
    title: Detection rates
    filter: {defense: [fltrust, flame, roni, fedrola, multi_krum, bulyan, fedgram, xmam, oracle, random_drop]}
    split: metric
    metric: [tpr, fpr]

figures:
  heatmap:
    title: Final accuracy on digits, 20% attackers
    kind: heatmap
  curves:
    title: Accuracy on digits, 20% attackers
    filter: {defense: [fedavg, trimmed_mean, fltrust, fedgram, xmam, oracle]}
    panels: attack

inspect:
  - {filter: {attack: [lie, min_sum], defense: [fedgram, xmam]}}
