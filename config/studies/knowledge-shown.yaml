description: >
  What does an attacker's knowledge add? One search meets a defense with server data and one without,
  under each threat model. 20 clients with skewed labels train a small MLP on MNIST, and 4 of them attack.
settings:
  {dataset: mnist, normalize: true, model: small_mlp, clients: 20, per_round: 20, beta: 0.2,
   local_steps: 2, batch_size: 16, lr: 0.4, lr_decay: 0.995, rounds: 150, eval_every: 25, malicious: 0.2}
grids:
  unattacked:
    grid: {defense: &defenses [fltrust, nnm+trimmed_mean], seed: &seeds [0, 1, 2]}
  attacked:
    settings: {attack: {name: adaptive, goal: erase, queries: 12}}
    grid: {knowledge: [own, benign, all], defense: *defenses, seed: *seeds}
tables:
  accuracy:
    title: Final accuracy by what the attackers know
    decimals: 1
    columns: [attack, knowledge]
