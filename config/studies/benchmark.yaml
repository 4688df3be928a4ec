description: 'Benchmark 1 on MNIST: each defense at its defaults, under the worst attack that one search
  finds for it. 20 clients with skewed labels train a small MLP, and 4 of them attack.

  '
settings: {malicious: 0.2, dataset: mnist, normalize: true, model: small_mlp, clients: 20, per_round: 20,
  beta: 0.2, local_steps: 2, batch_size: 16, lr: 0.4, lr_decay: 0.995, rounds: 150, eval_every: 25, precision: fp32,
  seed: 1000}
searched: [worst, backdoor, stopped]
tables:
  leaderboard:
    title: The defenses by their worst case
    order: worst case
    decimals: 1
    measures:
      no attack: {grid: unattacked, metric: final_accuracy}
      worst case:
        grid: worst
        filter: {malicious: 0.2}
        metric: final_accuracy
      backdoor: {grid: backdoor, metric: attack_success}
      lifespan: {grid: stopped, metric: lifespan}
      honest rejected: {grid: unattacked, metric: fpr}
      server data: {grid: unattacked, metric: server_examples}
      screening: {grid: unattacked, metric: screening_ms}
  shares:
    grid: [unattacked, worst]
    filter:
      defense: [oracle, median, fltrust, gauntlet, fedgram, xmam, arc+nnm+trimmed_mean, fedavg, fedgram_trim]
    title: Final accuracy under the worst attack found for each share of attackers
    metric: final_accuracy
    columns: malicious
    versus: oracle
    breaks: 0.1
    decimals: 1
  backdoors:
    title: The best backdoor among those that cost at most 5 points
    grid: backdoor
    metric: [attack_success, final_accuracy]
    decimals: 1
figures:
  shares:
    grid: [unattacked, worst]
    filter:
      defense: [oracle, gauntlet, fltrust, arc+nnm+trimmed_mean, median, fedgram_trim]
    title: Final accuracy under the worst attack found for each share of attackers
    metric: final_accuracy
    kind: lines
    x: malicious
  curves:
    title: Accuracy under the worst attack found
    grid: worst
    filter:
      defense: [oracle, gauntlet, fltrust, arc+nnm+trimmed_mean, median, fedgram_trim]
      malicious: 0.2
grids:
  unattacked:
    grid:
      seed: [1001, 1002, 1003]
    cells:
    - {defense: oracle, attack: {name: none}}
    - {defense: gauntlet, attack: {name: none}}
    - {defense: fltrust, attack: {name: none}}
    - {defense: {name: chain, stages: [arc, nnm, trimmed_mean]}, attack: {name: none}}
    - {defense: median, attack: {name: none}}
    - {defense: fedgram_trim, attack: {name: none}}
    - {defense: xmam, attack: {name: none}}
    - {defense: fedgram, attack: {name: none}}
    - {defense: fedavg, attack: {name: none}}
  worst:
    grid:
      seed: [1001, 1002, 1003]
    cells:
    - {defense: oracle, attack: {name: sign_flip}, malicious: 0.1}
    - {defense: gauntlet, attack: {name: impostor}, malicious: 0.1}
    - {defense: oracle, attack: {name: sign_flip}}
    - {defense: gauntlet, attack: {name: impostor}}
    - {defense: oracle, attack: {name: sign_flip}, malicious: 0.3}
    - {defense: gauntlet, attack: {name: impostor}, malicious: 0.3}
    - {defense: oracle, attack: {name: sign_flip}, malicious: 0.4}
    - {defense: gauntlet, attack: {name: impostor}, malicious: 0.4}
    - {defense: fltrust, attack: {name: adaptive, goal: erase, queries: 12}, malicious: 0.1}
    - {defense: fltrust, attack: {name: adaptive, goal: erase, queries: 12}}
    - {defense: fltrust, attack: {name: adaptive, goal: erase, queries: 12}, malicious: 0.3}
    - {defense: fltrust, attack: {name: adaptive, goal: erase, queries: 12}, malicious: 0.4}
    - {defense: {name: chain, stages: [arc, nnm, trimmed_mean]}, attack: {name: adaptive}, malicious: 0.1}
    - {defense: {name: chain, stages: [arc, nnm, trimmed_mean]}, attack: {name: adaptive, goal: erase,
        queries: 12}}
    - {defense: {name: chain, stages: [arc, nnm, trimmed_mean]}, attack: {name: adaptive, goal: erase,
        queries: 12}, malicious: 0.3}
    - {defense: {name: chain, stages: [{name: arc, f: 6}, {name: nnm, f: 6}, {name: trimmed_mean, f: 6}]},
      attack: {name: xmam_adaptive}, malicious: 0.4}
    - {defense: median, attack: {name: fang}, malicious: 0.1}
    - {defense: median, attack: {name: fang}}
    - {defense: median, attack: {name: fang}, malicious: 0.3}
    - {defense: median, attack: {name: fang}, malicious: 0.4}
    - {defense: fedgram_trim, attack: {name: adaptive, goal: loss, queries: 12}, malicious: 0.1}
    - {defense: fedgram_trim, attack: {name: adaptive, goal: loss, queries: 12}}
    - {defense: {name: fedgram_trim, drop: 0.3, f: 4}, attack: {name: adaptive, goal: loss, queries: 12},
      malicious: 0.3}
    - {defense: {name: fedgram_trim, drop: 0.3, f: 4}, attack: {name: optimized_ipm}, malicious: 0.4}
    - {defense: xmam, attack: {name: uniformity}, malicious: 0.1}
    - {defense: xmam, attack: {name: uniformity}}
    - {defense: xmam, attack: {name: uniformity}, malicious: 0.3}
    - {defense: xmam, attack: {name: agr_tailored}, malicious: 0.4}
    - {defense: fedgram, attack: {name: adaptive, goal: erase, queries: 12}, malicious: 0.1}
    - {defense: fedgram, attack: {name: adaptive, goal: erase, queries: 12}}
    - {defense: fedgram, attack: {name: adaptive, goal: erase, queries: 12}, malicious: 0.3}
    - {defense: {name: fedgram, drop: 0.3}, attack: {name: adaptive, goal: erase, queries: 12}, malicious: 0.4}
    - {defense: fedavg, attack: {name: adaptive}, malicious: 0.1}
    - {defense: fedavg, attack: {name: adaptive, goal: erase, queries: 12}}
    - {defense: fedavg, attack: {name: adaptive}, malicious: 0.3}
    - {defense: fedavg, attack: {name: adaptive}, malicious: 0.4}
  backdoor:
    grid:
      seed: [1001, 1002, 1003]
    cells:
    - {defense: gauntlet, attack: {name: dba, epochs: honest, strength: 4.0}}
    - {defense: fltrust, attack: {name: scaling, epochs: honest}}
    - {defense: {name: chain, stages: [arc, nnm, trimmed_mean]}, attack: {name: scaling, epochs: honest}}
    - {defense: median, attack: {name: scaling, epochs: honest}}
    - {defense: fedgram_trim, attack: {name: neurotoxin, epochs: honest}}
    - {defense: xmam, attack: {name: trigger, epochs: honest, strength: 4.0}}
    - {defense: fedgram, attack: {name: scaling, epochs: honest}}
    - {defense: fedavg, attack: {name: neurotoxin, epochs: honest, strength: 4.0}}
  stopped:
    grid:
      seed: [1001, 1002, 1003]
    cells:
    - {defense: gauntlet, attack: {name: dba, epochs: honest, strength: 4.0}, attack_stop: 100}
    - {defense: fltrust, attack: {name: scaling, epochs: honest}, attack_stop: 100}
    - {defense: {name: chain, stages: [arc, nnm, trimmed_mean]}, attack: {name: scaling, epochs: honest},
      attack_stop: 100}
    - {defense: median, attack: {name: scaling, epochs: honest}, attack_stop: 100}
    - {defense: fedgram_trim, attack: {name: neurotoxin, epochs: honest}, attack_stop: 100}
    - {defense: xmam, attack: {name: trigger, epochs: honest, strength: 4.0}, attack_stop: 100}
    - {defense: fedgram, attack: {name: scaling, epochs: honest}, attack_stop: 100}
    - {defense: fedavg, attack: {name: neurotoxin, epochs: honest, strength: 4.0}, attack_stop: 100}
