settings: {model: logistic, clients: 20, per_round: 10, malicious: 0.2, rounds: 4, lr: 1, device: cpu}
grids:
  sound: {settings: {attack: lie, defense: median}, grid: {seed: [0, 1]}}
  pretrained: {settings: {init_from: {rounds: 3, lr: 1}}}
  diverged:
    settings: {model: mlp, lr: 0.5, rounds: 9, attack_start: 8, attack: {name: scaling, strength: 1e30}}
  overflowed: {settings: {attack: {name: gaussian, strength: 1e40}}}
  own: {settings: {attack: min_max, knowledge: own}}
  private: {settings: {clients: 100, per_round: 20, rounds: 10, dp: {clip: 1, noise: 2}}}
