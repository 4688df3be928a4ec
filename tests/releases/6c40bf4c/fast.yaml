settings: {model: logistic, clients: 20, per_round: 10, rounds: 4, lr: 1, device: cpu}
grid: {seed: [0, 1]}
