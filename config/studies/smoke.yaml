description: >
  One short cell on the embedded digits, to check a machine or a cluster. Its model is large enough
  to train as the papers' cells do: on a GPU stacked, in bf16 and with the kernels. Its accuracy
  means nothing.
settings:
  dataset: digits
  model: resnet18
  precision: bf16
  clients: 10
  per_round: 5
  local_steps: 2
  rounds: 3
  malicious: 0.2
  attack: lie
  defense: fedgram
