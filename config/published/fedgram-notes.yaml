# What we know about comparing our cells with fedgram.csv. README.md describes the keys.

# Parameters that the paper leaves open. Our default is the reading that counts, except that
# the uniformity attack counts with `unit_length: true`.
readings:
  - {when: {defense: rlr}, parameter: defense.theta, values: [6, 1]}
  - {when: {attack: uniformity}, parameter: attack.unit_length}
  - {when: {attack: [scaling, dba]}, parameter: attack.mode, values: [replacement, black_box]}
  - {when: {defense: foundationfl}, parameter: defense.f}
  - {when: {defense: foundationfl}, parameter: defense.copies}
  - {when: {defense: foundationfl}, parameter: defense.rule}

# Where ours and the paper's are not expected to agree.
differences:
  - when: {protocol: standard, setting: cross_device, attack: min_sum}
    cause: >-
      In the authors' code, MinSum crafts its update from whole state dicts, whose BatchNorm
      counters differ between clients. That gives it far more room than parameters alone do.
  - when:
      protocol: standard
      defense: [norm_bound, fltrust, crfl, multi_krum, rfa, bulyan, flame]
    cause: >-
      The defense measures norms or distances. In the authors' code these include the BatchNorm
      counters, which dominate them; the standard protocol measures parameters only.
  - when: {defense: rlr}
    cause: >-
      The paper does not give RLR's θ. Its RLR tracks FedAvg, while our default θ reverses a large
      part of the mean.
  - when: {protocol: standard, attack: mpaf}
    cause: >-
      In the authors' code, an attack rewrites BatchNorm's buffers too. In short runs that made
      MPAF far more harmful to FedAvg than it is on parameters alone.
  - when: {protocol: standard, defense: foundationfl}
    cause: >-
      Our default copies the update with the lowest score, as the text of FoundationFL's paper has it.
      Its equation copies the highest, which on parameters alone is often an attacker's.
  - when: {protocol: authors, defense: foundationfl}
    cause: The paper gives neither FoundationFL's number of copies nor how much it trims.
  - when: {attack: uniformity}
    cause: >-
      The paper does not say whether the uniformity loss takes raw or unit-length embeddings. In
      short runs FedGraM rejected most attackers under the first, and few under the second.
  - when: {attack: scaling, defense: trimmed_mean}
    cause: >-
      The paper gives no parameters for the scaling attack. In short runs ours succeeded against
      the trimmed mean, with or without its boost, where the paper's fails.
