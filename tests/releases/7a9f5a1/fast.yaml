settings: {model: mlp, clients: 20, per_round: 10, rounds: 4, lr: 0.5, device: cpu}
grid: {seed: [0, 1]}
