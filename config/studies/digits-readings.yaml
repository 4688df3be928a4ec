description: >
  Short runs on the parameters that the FedGraM paper leaves open, each under its possible readings.
  As in its cross-device setting, 50 clients take part in a round and 10% attack, under the authors'
  protocol. The data is digits and there are 30 rounds, so no figure here is the paper's.

settings:
  {dataset: digits, protocol: authors, clients: 100, local_steps: 3, batch_size: 12, lr: 0.2,
   rounds: 30, eval_every: 5}

grids:
  rlr:
    grid: {attack: [none, fang], defense: [fedavg, {name: rlr, theta: 6}, {name: rlr, theta: 1}]}
  # Trimming 30% of the clients or of all 75 rows, or the median.
  foundationfl:
    grid:
      attack: [fang, mpaf]
      defense:
        [fedavg, trimmed_mean, foundationfl, {name: foundationfl, f: 22}, {name: foundationfl, rule: median}]
  uniformity:
    settings: {attack: uniformity}
    grid: {attack.unit_length: [false, true], defense: [fedgram, fedgram_trim]}
  scaling:
    settings: {attack: scaling}
    grid: {attack.mode: [replacement, black_box], defense: [trimmed_mean, fedgram]}
  # Not open readings, but what the protocols' handling of state does.
  state_handling:
    settings: {attack: min_sum}
    grid: {protocol: &protocols [standard, authors], defense: [fedavg, fedgram]}
  foundationfl_state:
    grid: {protocol: *protocols, attack: [fang, mpaf], defense: [fedavg, {name: foundationfl, pick: highest}]}

tables:
  state-handling:
    title: MinSum on parameters alone, and on whole state dicts
    grid: state_handling
    columns: protocol
    metric: [final_accuracy, tpr]
  rlr: {title: RLR's threshold, grid: rlr, metric: final_accuracy}
  foundationfl: {title: FoundationFL's rule, grid: foundationfl, metric: final_accuracy}
  foundationfl-state:
    title: FoundationFL as printed, on parameters alone, and on whole state dicts
    grid: foundationfl_state
    columns: [attack, protocol]
    metric: final_accuracy
  uniformity:
    title: The uniformity loss on raw and on unit-length embeddings
    grid: uniformity
    columns: attack.unit_length
    metric: [final_accuracy, tpr]
  scaling:
    title: The scaling backdoor, with and without its boost
    grid: scaling
    columns: attack.mode
    metric: [final_accuracy, attack_success]
