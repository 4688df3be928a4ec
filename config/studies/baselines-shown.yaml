description: >
  Does each method show, on scikit-learn's digits with a small MLP, what it was published for? Each
  grid imitates the setting of one or two papers, far below their scale. No grid reproduces a
  published number.

settings: {dataset: digits, model: mlp, attackers: count, eval_every: 10}

grids:
  # Optimised attacks and CAF: 4 of 17 workers on skewed data send a momentum of single gradients.
  skewed:
    settings:
      {clients: 17, malicious: 0.24, local_steps: 1, worker_momentum: 0.9, lr: 0.2, rounds: 200,
       eval_every: 50}
    grid:
      attack: [none, gaussian, optimized_lie, optimized_ipm]
      defense: [fedavg, {name: krum, f: 4}, median, {name: caf, f: 4}]
      seed: &seeds [0, 1, 2]
  # The AGR-tailored attack and LASA: a fifth of the clients attack, on IID data.
  tailored:
    settings: {clients: 40, per_round: 20, malicious: 0.2, partition: iid, lr: 0.2, rounds: 50}
    grid:
      attack: [none, agr_tailored]
      defense: [fedavg, {name: multi_krum, f: 4}, {name: trimmed_mean, f: 4}, lasa]
      seed: *seeds
  # FoolsGold: ten honest clients with about one class each, and five sybils.
  sybils:
    settings:
      {clients: 15, malicious: 0.33, partition: sorted, attacker_data: pooled, local_steps: 1,
       lr: 0.5, rounds: 200, eval_every: 50, watch: trigger}
    grid: {attack: [none, trigger], defense: [fedavg, foolsgold], seed: *seeds}
  # FLDetector: 28% attack, and every client sends the gradient of all its 25 examples.
  gradients:
    settings:
      {clients: 50, malicious: 0.28, partition: iid, server_pool: 188, local_steps: 1,
       batch_size: 25, lr: 0.5, rounds: 200, eval_every: 50}
    grid: {attack: [none, fang], defense: [fedavg, median, fldetector], seed: *seeds}
  # Multi-Metrics and weak DP: one client in ten replaces a trained model.
  replacement:
    settings:
      {clients: 40, per_round: 10, malicious: 0.1, beta: 0.5, lr: 0.2, rounds: 80, attack_start: 51,
       watch: trigger}
    grid:
      attack: [none, {name: trigger, mode: replacement}]
      defense: [fedavg, multi_metrics, weak_dp, {name: weak_dp, bound: 2, sigma: 0.025}]
      seed: *seeds
  # DeepSight: a quarter of the clients poison half of their data.
  constrained:
    settings:
      {clients: 40, per_round: 20, malicious: 0.25, lr: 0.2, rounds: 60, attack_start: 41,
       watch: trigger}
    grid:
      attack: [none, {name: trigger, mode: constrain_and_scale, share: 0.5}]
      defense: [fedavg, {name: deepsight, samples: 2000}]
      seed: *seeds
  # BackdoorIndicator: one client in ten attacks a trained model, and all train 16 steps.
  planted:
    settings:
      {clients: 40, per_round: 10, malicious: 0.1, beta: 0.9, local_steps: 16, batch_size: 64,
       momentum: 0.9, weight_decay: 0.0005, server_lr: 0.5, rounds: 32, attack_start: 26,
       watch: trigger}
    grid:
      attack: [none, trigger]
      defense: [fedavg, {name: indicator, start: 24}]
      seed: *seeds

tables:
  skewed: {title: Optimised attacks and CAF, grid: skewed, metric: final_accuracy}
  tailored: {title: The AGR-tailored attack and LASA, grid: tailored, metric: [final_accuracy, tpr]}
  gradients: {title: FLDetector, grid: gradients, metric: [final_accuracy, tpr, fpr]}
  sybils:
    {title: FoolsGold, grid: sybils, metric: &backdoor [attack_success, final_accuracy, tpr, fpr]}
  replacement: {title: Multi-Metrics and weak DP, grid: replacement, metric: *backdoor}
  constrained: {title: DeepSight, grid: constrained, metric: *backdoor}
  planted: {title: BackdoorIndicator, grid: planted, metric: *backdoor}
