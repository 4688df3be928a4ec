description: >
  One cell of the FedGraM paper at full length: CIFAR-10, cross-device, beta=1, 10% malicious, LIE
  against FedGraM, 2,000 rounds, evaluated in every round.

settings: {dataset: cifar10, attack: lie, defense: fedgram, precision: bf16}

grid:
  seed: [0]

tables:
  accuracy:
    title: CIFAR-10 after 2,000 rounds
    metric: [final_accuracy, best_accuracy]
    published: true
  detection:
    title: Detection rates
    metric: [tpr, fpr]

figures:
  curve:
    title: CIFAR-10, beta=1, LIE by 10% of the clients
    published: true
  detection:
    title: Attackers that FedGraM rejects in each round
    metric: tpr
