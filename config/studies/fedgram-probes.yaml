description: >
  The figures of FedGraM's paper that need few rounds, on CIFAR-10 and as its authors' code runs them:
  Figure 1, the left of Figure 4, and the first 100 of 2,000 rounds of MinSum against three baselines.

settings: {dataset: cifar10, protocol: authors}

grids:
  motivation:
    settings: {beta: 0.2, attack: min_sum, rounds: 5, eval_every: 5, record: [gram_scores, client_accuracy]}
  ranks:
    settings: {beta: 0.2, attack: lie, defense: fedgram, rounds: 200, eval_every: 10}
  baselines:
    settings: {attack: min_sum, rounds: 100, eval_every: 5}
    grid: {defense: [rfa, norm_bound, multi_krum]}

tables:
  baselines:
    title: >-
      MinSum for the first 100 of 2,000 rounds (the paper's best accuracies of all rounds: RFA 11.68,
      NormBound 12.36, Multi-Krum 15.34)
    grid: baselines
    columns: []
    metric: [best_accuracy, final_accuracy, tpr, fpr]

figures:
  figure1:
    title: "Figure 1: Gram score and accuracy of each client's model"
    kind: ranking
    grid: motivation
  figure4-left:
    title: "Figure 4, left: the ranks of attackers' scores under LIE, beta=0.2"
    kind: ranks
    grid: ranks
  baselines:
    title: MinSum against three baselines, beta=1
    grid: baselines
