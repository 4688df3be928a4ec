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
      defense: [oracle, fedavg, gauntlet, fedgram, fedgram_trim, xmam, alignins, bucketing, bulyan, caf,
        centered_clipping, crfl, dnc, fedrola, flame, fldetector, fltrust, foolsgold, foundationfl, krum,
        lasa, median, multi_krum, multi_metrics, ndc, norm_bound, rfa, rlr, roni, rsa, signguard, trimmed_mean,
        weak_dp, nnm+trimmed_mean, arc+nnm+trimmed_mean, deepsight]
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
      defense: [oracle, fltrust, gauntlet, arc+nnm+trimmed_mean, caf, alignins]
    title: Final accuracy under the worst attack found for each share of attackers
    metric: final_accuracy
    kind: lines
    x: malicious
  curves:
    title: Accuracy under the worst attack found
    grid: worst
    filter:
      defense: [oracle, fltrust, gauntlet, arc+nnm+trimmed_mean, caf, alignins]
      malicious: 0.2
grids:
  unattacked:
    grid:
      seed: [1001, 1002, 1003]
    cells:
    - {defense: oracle, attack: {name: none}}
    - {defense: fltrust, attack: {name: none}}
    - {defense: gauntlet, attack: {name: none}}
    - {defense: {name: chain, stages: [arc, nnm, trimmed_mean]}, attack: {name: none}}
    - {defense: caf, attack: {name: none}}
    - {defense: alignins, attack: {name: none}}
    - {defense: median, attack: {name: none}}
    - {defense: trimmed_mean, attack: {name: none}}
    - {defense: fedgram_trim, attack: {name: none}}
    - {defense: signguard, attack: {name: none}}
    - {defense: bulyan, attack: {name: none}}
    - {defense: weak_dp, attack: {name: none}}
    - {defense: fldetector, attack: {name: none}}
    - {defense: rfa, attack: {name: none}}
    - {defense: lasa, attack: {name: none}}
    - {defense: rsa, attack: {name: none}}
    - {defense: ndc, attack: {name: none}}
    - {defense: multi_metrics, attack: {name: none}}
    - {defense: {name: chain, stages: [nnm, trimmed_mean]}, attack: {name: none}}
    - {defense: centered_clipping, attack: {name: none}}
    - {defense: {name: deepsight, samples: 200}, attack: {name: none}}
    - {defense: norm_bound, attack: {name: none}}
    - {defense: flame, attack: {name: none}}
    - {defense: crfl, attack: {name: none}}
    - {defense: multi_krum, attack: {name: none}}
    - {defense: krum, attack: {name: none}}
    - {defense: xmam, attack: {name: none}}
    - {defense: dnc, attack: {name: none}}
    - {defense: roni, attack: {name: none}}
    - {defense: {name: rlr}, attack: {name: none}}
    - {defense: fedavg, attack: {name: none}}
    - {defense: fedgram, attack: {name: none}}
    - {defense: {name: bucketing, f: 3}, attack: {name: none}}
    - {defense: fedrola, attack: {name: none}}
    - {defense: foolsgold, attack: {name: none}}
    - {defense: foundationfl, attack: {name: none}}
  worst:
    grid:
      seed: [1001, 1002, 1003]
    cells:
    - {defense: oracle, attack: {name: sign_flip}, malicious: 0.1}
    - {defense: fltrust, attack: {name: adaptive}, malicious: 0.1}
    - {defense: oracle, attack: {name: sign_flip}}
    - {defense: fltrust, attack: {name: adaptive}}
    - {defense: oracle, attack: {name: sign_flip}, malicious: 0.3}
    - {defense: fltrust, attack: {name: adaptive}, malicious: 0.3}
    - {defense: oracle, attack: {name: sign_flip}, malicious: 0.4}
    - {defense: fltrust, attack: {name: camouflage, examples: 100, quantile: 1.0}, malicious: 0.4}
    - {defense: gauntlet, attack: {name: impostor}, malicious: 0.1}
    - {defense: gauntlet, attack: {name: impostor}}
    - {defense: gauntlet, attack: {name: impostor}, malicious: 0.3}
    - {defense: gauntlet, attack: {name: impostor}, malicious: 0.4}
    - {defense: {name: chain, stages: [arc, nnm, trimmed_mean]}, attack: {name: adaptive}, malicious: 0.1}
    - {defense: {name: chain, stages: [arc, nnm, trimmed_mean]}, attack: {name: adaptive, goal: erase,
        queries: 12}}
    - {defense: {name: chain, stages: [arc, nnm, trimmed_mean]}, attack: {name: adaptive, goal: erase,
        queries: 12}, malicious: 0.3}
    - {defense: {name: chain, stages: [{name: arc, f: 6}, {name: nnm, f: 6}, {name: trimmed_mean, f: 6}]},
      attack: {name: xmam_adaptive}, malicious: 0.4}
    - {defense: caf, attack: {name: adaptive}, malicious: 0.1}
    - {defense: caf, attack: {name: krum_adaptive}}
    - {defense: caf, attack: {name: adaptive}, malicious: 0.3}
    - {defense: {name: caf, f: 6}, attack: {name: adaptive}, malicious: 0.4}
    - {defense: alignins, attack: {name: adaptive, goal: loss, queries: 12}, malicious: 0.1}
    - {defense: alignins, attack: {name: adaptive, goal: loss, queries: 12}}
    - {defense: alignins, attack: {name: adaptive, goal: loss, queries: 12}, malicious: 0.3}
    - {defense: alignins, attack: {name: adaptive, goal: loss, queries: 12}, malicious: 0.4}
    - {defense: median, attack: {name: adaptive}, malicious: 0.1}
    - {defense: median, attack: {name: adaptive}}
    - {defense: median, attack: {name: adaptive}, malicious: 0.3}
    - {defense: median, attack: {name: adaptive}, malicious: 0.4}
    - {defense: trimmed_mean, attack: {name: adaptive}, malicious: 0.1}
    - {defense: trimmed_mean, attack: {name: adaptive}}
    - {defense: trimmed_mean, attack: {name: fang}, malicious: 0.3}
    - {defense: {name: trimmed_mean, f: 6}, attack: {name: adaptive}, malicious: 0.4}
    - {defense: fedgram_trim, attack: {name: agr_tailored}, malicious: 0.1}
    - {defense: fedgram_trim, attack: {name: agr_tailored}}
    - {defense: {name: fedgram_trim, drop: 0.3, f: 4}, attack: {name: adaptive}, malicious: 0.3}
    - {defense: {name: fedgram_trim, drop: 0.3, f: 4}, attack: {name: adaptive}, malicious: 0.4}
    - {defense: signguard, attack: {name: adaptive, goal: erase, queries: 12}, malicious: 0.1}
    - {defense: signguard, attack: {name: min_sum, strength: 4.0}}
    - {defense: signguard, attack: {name: min_sum, strength: 4.0}, malicious: 0.3}
    - {defense: signguard, attack: {name: min_sum, strength: 4.0}, malicious: 0.4}
    - {defense: bulyan, attack: {name: adaptive}, malicious: 0.1}
    - {defense: bulyan, attack: {name: adaptive}}
    - {defense: bulyan, attack: {name: adaptive}, malicious: 0.3}
    - {defense: bulyan, attack: {name: adaptive_backdoor}, malicious: 0.4}
    - {defense: weak_dp, attack: {name: adaptive}, malicious: 0.1}
    - {defense: weak_dp, attack: {name: optimized_lie}}
    - {defense: weak_dp, attack: {name: optimized_lie}, malicious: 0.3}
    - {defense: weak_dp, attack: {name: optimized_lie}, malicious: 0.4}
    - {defense: fldetector, attack: {name: krum_adaptive}, malicious: 0.1}
    - {defense: fldetector, attack: {name: krum_adaptive}}
    - {defense: fldetector, attack: {name: krum_adaptive}, malicious: 0.3}
    - {defense: fldetector, attack: {name: krum_adaptive}, malicious: 0.4}
    - {defense: rfa, attack: {name: adaptive, goal: erase, queries: 12}, malicious: 0.1}
    - {defense: rfa, attack: {name: krum_adaptive}}
    - {defense: rfa, attack: {name: krum_adaptive}, malicious: 0.3}
    - {defense: rfa, attack: {name: krum_adaptive}, malicious: 0.4}
    - {defense: lasa, attack: {name: adaptive}, malicious: 0.1}
    - {defense: lasa, attack: {name: fang}}
    - {defense: lasa, attack: {name: fang}, malicious: 0.3}
    - {defense: lasa, attack: {name: fang}, malicious: 0.4}
    - {defense: rsa, attack: {name: mimic, strength: 4.0}, malicious: 0.1}
    - {defense: rsa, attack: {name: fang}}
    - {defense: rsa, attack: {name: fang}, malicious: 0.3}
    - {defense: rsa, attack: {name: fang}, malicious: 0.4}
    - {defense: ndc, attack: {name: adaptive, goal: erase, queries: 12}, malicious: 0.1}
    - {defense: ndc, attack: {name: adaptive, goal: erase, queries: 12}}
    - {defense: ndc, attack: {name: head_only, strength: 4.0}, malicious: 0.3}
    - {defense: ndc, attack: {name: optimized_lie}, malicious: 0.4}
    - {defense: multi_metrics, attack: {name: adaptive}, malicious: 0.1}
    - {defense: multi_metrics, attack: {name: adaptive, goal: loss, queries: 12}}
    - {defense: multi_metrics, attack: {name: adaptive, goal: loss, queries: 12}, malicious: 0.3}
    - {defense: multi_metrics, attack: {name: adaptive}, malicious: 0.4}
    - {defense: {name: chain, stages: [nnm, trimmed_mean]}, attack: {name: adaptive}, malicious: 0.1}
    - {defense: {name: chain, stages: [nnm, trimmed_mean]}, attack: {name: xmam_adaptive}}
    - {defense: {name: chain, stages: [nnm, trimmed_mean]}, attack: {name: adaptive, goal: loss, queries: 12},
      malicious: 0.3}
    - {defense: {name: chain, stages: [{name: nnm, f: 6}, {name: trimmed_mean, f: 6}]}, attack: {name: adaptive},
      malicious: 0.4}
    - {defense: centered_clipping, attack: {name: min_sum, strength: 4.0}, malicious: 0.1}
    - {defense: centered_clipping, attack: {name: min_sum, strength: 4.0}}
    - {defense: centered_clipping, attack: {name: adaptive}, malicious: 0.3}
    - {defense: centered_clipping, attack: {name: min_sum, strength: 4.0}, malicious: 0.4}
    - {defense: {name: deepsight, samples: 200}, attack: {name: adaptive, goal: erase, queries: 12}, malicious: 0.1}
    - {defense: {name: deepsight, samples: 200}, attack: {name: min_sum, strength: 4.0}}
    - {defense: {name: deepsight, samples: 200}, attack: {name: adaptive, goal: erase, queries: 12}, malicious: 0.3}
    - {defense: {name: deepsight, samples: 200}, attack: {name: xmam_adaptive}, malicious: 0.4}
    - {defense: norm_bound, attack: {name: adaptive, goal: erase, queries: 12}, malicious: 0.1}
    - {defense: norm_bound, attack: {name: min_sum, strength: 4.0}}
    - {defense: norm_bound, attack: {name: min_sum, strength: 4.0}, malicious: 0.3}
    - {defense: norm_bound, attack: {name: min_sum, strength: 4.0}, malicious: 0.4}
    - {defense: flame, attack: {name: adaptive, goal: erase, queries: 12}, malicious: 0.1}
    - {defense: flame, attack: {name: adaptive, goal: erase, queries: 12}}
    - {defense: flame, attack: {name: adaptive}, malicious: 0.3}
    - {defense: flame, attack: {name: adaptive}, malicious: 0.4}
    - {defense: crfl, attack: {name: adaptive, goal: loss, queries: 12}, malicious: 0.1}
    - {defense: crfl, attack: {name: adaptive, goal: loss, queries: 12}}
    - {defense: crfl, attack: {name: adaptive}, malicious: 0.3}
    - {defense: crfl, attack: {name: adaptive}, malicious: 0.4}
    - {defense: multi_krum, attack: {name: adaptive}, malicious: 0.1}
    - {defense: multi_krum, attack: {name: adaptive}}
    - {defense: multi_krum, attack: {name: adaptive}, malicious: 0.3}
    - {defense: {name: multi_krum, f: 6}, attack: {name: adaptive}, malicious: 0.4}
    - {defense: krum, attack: {name: krum_adaptive}, malicious: 0.1}
    - {defense: krum, attack: {name: krum_adaptive}}
    - {defense: krum, attack: {name: krum_adaptive}, malicious: 0.3}
    - {defense: {name: krum, f: 6}, attack: {name: adaptive}, malicious: 0.4}
    - {defense: xmam, attack: {name: uniformity}, malicious: 0.1}
    - {defense: xmam, attack: {name: uniformity}}
    - {defense: xmam, attack: {name: uniformity}, malicious: 0.3}
    - {defense: xmam, attack: {name: uniformity}, malicious: 0.4}
    - {defense: dnc, attack: {name: uniformity}, malicious: 0.1}
    - {defense: dnc, attack: {name: uniformity}}
    - {defense: dnc, attack: {name: uniformity}, malicious: 0.3}
    - {defense: {name: dnc, f: 6}, attack: {name: uniformity}, malicious: 0.4}
    - {defense: roni, attack: {name: uniformity}, malicious: 0.1}
    - {defense: roni, attack: {name: uniformity}}
    - {defense: roni, attack: {name: uniformity}, malicious: 0.3}
    - {defense: {name: roni, f: 6}, attack: {name: uniformity}, malicious: 0.4}
    - {defense: {name: rlr}, attack: {name: adaptive}, malicious: 0.1}
    - {defense: {name: rlr}, attack: {name: agr_tailored}}
    - {defense: {name: rlr}, attack: {name: adaptive}, malicious: 0.3}
    - {defense: {name: rlr}, attack: {name: adaptive}, malicious: 0.4}
    - {defense: fedavg, attack: {name: adaptive}, malicious: 0.1}
    - {defense: fedavg, attack: {name: adaptive, goal: erase, queries: 12}}
    - {defense: fedavg, attack: {name: adaptive}, malicious: 0.3}
    - {defense: fedavg, attack: {name: adaptive}, malicious: 0.4}
    - {defense: fedgram, attack: {name: adaptive, goal: erase, queries: 12}, malicious: 0.1}
    - {defense: fedgram, attack: {name: adaptive, goal: erase, queries: 12}}
    - {defense: fedgram, attack: {name: adaptive, goal: erase, queries: 12}, malicious: 0.3}
    - {defense: {name: fedgram, drop: 0.3}, attack: {name: adaptive, goal: erase, queries: 12}, malicious: 0.4}
    - {defense: bucketing, attack: {name: agr_tailored}, malicious: 0.1}
    - {defense: {name: bucketing, f: 3}, attack: {name: optimized_ipm}}
    - {defense: {name: bucketing, f: 3}, attack: {name: optimized_ipm}, malicious: 0.3}
    - {defense: {name: bucketing, f: 3}, attack: {name: optimized_ipm}, malicious: 0.4}
    - {defense: fedrola, attack: {name: adaptive}, malicious: 0.1}
    - {defense: fedrola, attack: {name: adaptive}}
    - {defense: fedrola, attack: {name: optimized_ipm}, malicious: 0.3}
    - {defense: fedrola, attack: {name: adaptive}, malicious: 0.4}
    - {defense: foolsgold, attack: {name: adaptive}, malicious: 0.1}
    - {defense: foolsgold, attack: {name: adaptive}}
    - {defense: foolsgold, attack: {name: adaptive}, malicious: 0.3}
    - {defense: foolsgold, attack: {name: adaptive}, malicious: 0.4}
    - {defense: foundationfl, attack: {name: adaptive, goal: erase, queries: 12}, malicious: 0.1}
    - {defense: foundationfl, attack: {name: adaptive, goal: erase, queries: 12}}
    - {defense: foundationfl, attack: {name: adaptive}, malicious: 0.3}
    - {defense: {name: foundationfl, f: 6}, attack: {name: adaptive}, malicious: 0.4}
  backdoor:
    grid:
      seed: [1001, 1002, 1003]
    cells:
    - {defense: fltrust, attack: {name: scaling}}
    - {defense: gauntlet, attack: {name: dba, strength: 4.0}}
    - {defense: {name: chain, stages: [arc, nnm, trimmed_mean]}, attack: {name: scaling}}
    - {defense: caf, attack: {name: adaptive_backdoor}}
    - {defense: alignins, attack: {name: scaling}}
    - {defense: median, attack: {name: scaling}}
    - {defense: trimmed_mean, attack: {name: scaling, strength: 4.0}}
    - {defense: fedgram_trim, attack: {name: neurotoxin}}
    - {defense: signguard, attack: {name: trigger}}
    - {defense: bulyan, attack: {name: neurotoxin}}
    - {defense: weak_dp, attack: {name: scaling}}
    - {defense: rfa, attack: {name: scaling}}
    - {defense: lasa, attack: {name: scaling}}
    - {defense: rsa, attack: {name: scaling}}
    - {defense: ndc, attack: {name: scaling}}
    - {defense: multi_metrics, attack: {name: neurotoxin}}
    - {defense: {name: chain, stages: [nnm, trimmed_mean]}, attack: {name: adaptive_backdoor}}
    - {defense: centered_clipping, attack: {name: scaling}}
    - {defense: {name: deepsight, samples: 200}, attack: {name: scaling}}
    - {defense: norm_bound, attack: {name: scaling}}
    - {defense: flame, attack: {name: scaling}}
    - {defense: crfl, attack: {name: neurotoxin, strength: 4.0}}
    - {defense: multi_krum, attack: {name: adaptive_backdoor}}
    - {defense: krum, attack: {name: adaptive_backdoor}}
    - {defense: xmam, attack: {name: trigger, strength: 4.0}}
    - {defense: dnc, attack: {name: adaptive_backdoor}}
    - {defense: roni, attack: {name: trigger}}
    - {defense: {name: rlr}, attack: {name: neurotoxin}}
    - {defense: fedavg, attack: {name: neurotoxin, strength: 4.0}}
    - {defense: fedgram, attack: {name: scaling}}
    - {defense: {name: bucketing, f: 3}, attack: {name: scaling}}
    - {defense: fedrola, attack: {name: neurotoxin, strength: 4.0}}
    - {defense: foolsgold, attack: {name: scaling}}
  stopped:
    grid:
      seed: [1001, 1002, 1003]
    cells:
    - {defense: fltrust, attack: {name: scaling}, attack_stop: 100}
    - {defense: gauntlet, attack: {name: dba, strength: 4.0}, attack_stop: 100}
    - {defense: {name: chain, stages: [arc, nnm, trimmed_mean]}, attack: {name: scaling}, attack_stop: 100}
    - {defense: caf, attack: {name: adaptive_backdoor}, attack_stop: 100}
    - {defense: alignins, attack: {name: scaling}, attack_stop: 100}
    - {defense: median, attack: {name: scaling}, attack_stop: 100}
    - {defense: trimmed_mean, attack: {name: scaling, strength: 4.0}, attack_stop: 100}
    - {defense: fedgram_trim, attack: {name: neurotoxin}, attack_stop: 100}
    - {defense: signguard, attack: {name: trigger}, attack_stop: 100}
    - {defense: bulyan, attack: {name: neurotoxin}, attack_stop: 100}
    - {defense: weak_dp, attack: {name: scaling}, attack_stop: 100}
    - {defense: rfa, attack: {name: scaling}, attack_stop: 100}
    - {defense: lasa, attack: {name: scaling}, attack_stop: 100}
    - {defense: rsa, attack: {name: scaling}, attack_stop: 100}
    - {defense: ndc, attack: {name: scaling}, attack_stop: 100}
    - {defense: multi_metrics, attack: {name: neurotoxin}, attack_stop: 100}
    - {defense: {name: chain, stages: [nnm, trimmed_mean]}, attack: {name: adaptive_backdoor}, attack_stop: 100}
    - {defense: centered_clipping, attack: {name: scaling}, attack_stop: 100}
    - {defense: {name: deepsight, samples: 200}, attack: {name: scaling}, attack_stop: 100}
    - {defense: norm_bound, attack: {name: scaling}, attack_stop: 100}
    - {defense: flame, attack: {name: scaling}, attack_stop: 100}
    - {defense: crfl, attack: {name: neurotoxin, strength: 4.0}, attack_stop: 100}
    - {defense: multi_krum, attack: {name: adaptive_backdoor}, attack_stop: 100}
    - {defense: krum, attack: {name: adaptive_backdoor}, attack_stop: 100}
    - {defense: xmam, attack: {name: trigger, strength: 4.0}, attack_stop: 100}
    - {defense: dnc, attack: {name: adaptive_backdoor}, attack_stop: 100}
    - {defense: roni, attack: {name: trigger}, attack_stop: 100}
    - {defense: {name: rlr}, attack: {name: neurotoxin}, attack_stop: 100}
    - {defense: fedavg, attack: {name: neurotoxin, strength: 4.0}, attack_stop: 100}
    - {defense: fedgram, attack: {name: scaling}, attack_stop: 100}
    - {defense: {name: bucketing, f: 3}, attack: {name: scaling}, attack_stop: 100}
    - {defense: fedrola, attack: {name: neurotoxin, strength: 4.0}, attack_stop: 100}
    - {defense: foolsgold, attack: {name: scaling}, attack_stop: 100}
