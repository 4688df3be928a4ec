description: >
  Do the defenses hold when clients fine-tune a pretrained model? MiniLM with LoRA of rank 4 on
  SST-2, tested on its 872 development sentences. All 10 clients, 2 of them attackers, take 3 steps
  in each of 20 rounds. It needs the extra hf, and GLUE's train.tsv and dev.tsv in data/sst2.

settings:
  dataset: data/sst2
  text_column: sentence
  precision: bf16
  max_tokens: 32
  model: hf:sentence-transformers/all-MiniLM-L6-v2
  finetune: lora
  lora_rank: 4
  optimizer: adam
  lr: 0.003
  clients: 10
  partition: iid
  malicious: 0.2
  rounds: 20
  local_steps: 3
  batch_size: 16
  eval_every: 20

grids:
  attacked:
    grid:
      attack: [{name: trigger, epochs: honest}, lie, sign_flip]
      defense: &defenses [fedavg, fedgram, xmam, median, flame, gauntlet]
  unattacked:
    settings: {watch: trigger}
    grid:
      defense: *defenses

tables:
  accuracy:
    title: Final accuracy on SST-2 with LoRA, 20% attackers
    metric: final_accuracy
  backdoor:
    title: Positive sentences that are called negative once they start with the word cf
    filter: {attack: [none, trigger]}
    metric: attack_success
  detection:
    title: Detection rates
    filter: {defense: [fedgram, xmam, flame]}
    split: metric
    metric: [tpr, fpr]
