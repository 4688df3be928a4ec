# Tiny cells whose numbers are pinned in pinned.json. Each is laid over `common`.
common:
  {dataset: digits, model: mlp, clients: 16, per_round: 10, malicious: 0.25, rounds: 4, lr: 0.3,
   local_steps: 4, batch_size: 16, device: cpu, precision: fp32, engine: stacked}
cells:
  plain: {}
  plain-looped: {engine: looped, partition: iid, validation: 0.1, server_lr: 0.8, seed: 1}
  batch-norm: &batch_norm {model: resnet8, lr: 0.01, local_steps: 2, rounds: 3, attack: lie,
    defense: {name: fedgram, drop: 0.3}}
  batch-norm-looped: {<<: *batch_norm, engine: looped, attack: min_sum, defense: {name: trimmed_mean, f: 3}}
  epochs:
    {local_steps: null, local_epochs: 1, momentum: 0.9, weight_decay: 0.01, lr: 0.05, lr_decay: 0.9,
     beta: 0.3, attack: fang, defense: multi_krum}
  dropout: &dropout {model: lenet, lr: 0.1, augment: true, normalize: true, attack: label_flip, defense: rfa}
  dropout-looped: {<<: *dropout, engine: looped, attack: dynamic_label_flip, defense: norm_bound}
  projection: {attack: {name: trigger, mode: pgd, radius: 0.2, epochs: honest}, attackers: count, defense: ndc}
  own-loss: {attack: {name: trigger, mode: smp, epochs: honest}, lr: 0.05, partition: uneven, defense: krum}
  own-schedule: {attack: {name: trigger, mode: pgd, lr: 0.1}, attackers: count, defense: median}
  embedding-loss: {engine: looped, attack: {name: uniformity, unit_length: true},
    defense: {name: fedgram_trim, drop: 0.3, f: 2}}
  server-data: {attack: min_max, knowledge: own, defense: fltrust}
  memories: {attack: {name: poisonedfl, period: 50}, attack_start: 2, defense: centered_clipping}
  rehearsal: {attack: camouflage, defense: gauntlet}
  replacement: {engine: looped, attack: {name: scaling, epochs: honest}, attack_stop: 3, lr: 0.1, defense: crfl}
