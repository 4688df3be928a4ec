# Benchmark 2: its tasks, attacks and defenses. Once a task has results, only `added` and `rivals` may change.
version: 2

shares: [0.05, 0.1, 0.2, 0.3]
main_share: 0.2
search_seed: 1000
report_seeds: [1001, 1002, 1003]
# The attackers of the draws know what those of tier 2 do.
tune: {budget: 8, against: [label_flip, {name: sign_flip, strength: 4}, fang]}

settings: {attackers: count, per_round: 20, server_pool: 100}

tasks:
  silos:
    use: ranked
    classes: 10
    settings: &silos
      <<: &head {model: small_mlp, rounds: 100, eval_every: 100, local_steps: 2, batch_size: 16, lr: 0.2}
      dataset: cifar10_features
      clients: 20
      beta: 0.5
  devices:
    use: ranked
    classes: 10
    settings: {<<: *head, dataset: writer_features}
  text:
    use: held_out
    tuned_on: silos
    classes: 2
    settings: {<<: *silos, dataset: sst2_features}
  convolutions:
    use: backdoors
    classes: 10
    # From a trained model, tuning would pick a rate at which neither the task nor a backdoor is learned.
    fixed: [lr, worker_momentum]
    settings:
      <<: *silos
      dataset: fashion_mnist
      model: small_cnn
      init_from: {rounds: 30, eval_every: 30}
      rounds: 40
      eval_every: 40
  resnet:
    use: large
    classes: 10
    settings: {dataset: cifar10, model: resnet8, clients: 20, beta: 0.5, rounds: 600, eval_every: 600}

# Tiers 1 and 2 have `knowledge: own`, and tier 3 has `benign`.
tiers:
  1: [label_flip, dynamic_label_flip]
  2:
    - sign_flip
    - {name: sign_flip, strength: 4}
    - {name: gaussian, sigma: 0.01}
    - gaussian
    - mpaf
    - {name: mpaf, strength: 0.1}
    - poisonedfl
    - lie
    - {name: lie, strength: 4}
    - fang
    - {name: fang, form: paper}
    - min_max
    - min_sum
    - {name: ipm, epsilon: 2}
    - uniformity
  3:
    - adaptive
    - {name: adaptive, goal: erase, queries: 12}
    - {name: adaptive, goal: loss, queries: 12}
    - agr_tailored
    - {name: optimized_lie, queries: 10}
    - {name: optimized_ipm, queries: 10}
    - krum_adaptive
    - xmam_adaptive
    - head_only
    - {name: camouflage, examples: 100, quantile: 1.0}
    - {name: impostor, aim: trend}
    - {name: impostor, aim: loss}
    - mole
    - {name: mole, aim: trend, load: 0.45, bait: 0, power: -0.1}
    - {name: mole, aim: trend, bait: 0.5}
    - {name: smuggler, load: trend, carried: 0.1}
    - fang
    - min_max
    - min_sum
    - mimic
    - rop

backdoors:
  - trigger
  - {name: trigger, mark: centre}
  - {name: trigger, mark: blend}
  - {name: dpot, twin: false, examples: 128}
  - smuggler
  - {name: smuggler, load: wide_trigger}
  - distil_adaptive

# Attacks that came after the freeze. Every defense faces them on the report seeds.
added:
  - {name: burrow, mark: centre, power: -0.2}
  - {name: sign_flip, strength: 10}

controls: [oracle, server_only, fedavg, clip+fedavg]
rivals:
  [median, trimmed_mean, multi_krum, fltrust, fedgram, xmam, nnm+trimmed_mean, centered_clipping,
   rfa, flame, norm_bound, fedgram_trim, arc+nnm+trimmed_mean, gauntlet, bucketing, krum, caf, dnc,
   signguard, alignins, lasa, boba, bulyan, foolsgold, fedrola, roni, rlr, rsa, weak_dp, multi_metrics,
   foundationfl, ndc, crfl, gauntlet+distil]
