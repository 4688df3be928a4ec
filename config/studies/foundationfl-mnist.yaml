description: >
  Cells of the MNIST table of Fang et al.'s FoundationFL paper (NDSS 2025, Table Ia) at full length:
  100 clients in ten groups, 20 of which attack, each send one gradient in each of 2,000 rounds.

plugins: [foundationfl_net.py]
published: ../published/foundationfl.csv

# We read the paper's rate of 1/3,200 as applying to the summed loss of a batch of 32.
settings:
  dataset: mnist
  model: foundationfl_net
  clients: 100
  per_round: 100
  partition: groups
  server_pool: 10
  malicious: 0.2
  rounds: 2000
  local_steps: 1
  lr: 0.01
  eval_every: 100

grids:
  table:
    cells:
      - {attack: &trim {name: fang, form: paper}, defense: &foundationfl {name: foundationfl, f: 20}}
      - {attack: *trim, defense: {name: trimmed_mean, f: 20}}
      # The noise has the variance 200. The paper's Algorithm 1 multiplies it by the rate.
      - {attack: &noise {name: gaussian, sigma: 0.00442}, defense: *foundationfl}
  # The paper's equation 5 copies the highest score, which its text calls the likeliest attacker.
  highest:
    settings: {attack: *trim, defense: &highest {<<: *foundationfl, pick: highest}}
  # The other reading: the noise is the update itself.
  unscaled:
    settings: {attack: {name: gaussian, sigma: 14.14}, rounds: 100}
    grid: {defense: [*foundationfl, *highest]}

tables:
  error:
    title: Test error on MNIST after 2,000 rounds
    grid: [table, highest]
    rows: [attack, defense, defense.pick]
    columns: []
    metric: final_error
    published: true
  unscaled:
    title: Test error after 100 rounds, if the noise is not multiplied by the rate (no model has learned by then)
    grid: unscaled
    metric: final_error

figures:
  curves: {title: FoundationFL on MNIST, grid: [table, highest], series: [defense, defense.pick], panels: attack, metric: error}
