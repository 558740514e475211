# The starters' rates, tuned on one novel.
base:
  data.path: $DATA/prose-en/pride_and_prejudice.txt
  data.tokenizer: bpe
  data.vocabulary_size: 2000
  data.streams: 16
  native_bf16: true
  trainer.max_epochs: 3
  trainer.check_val_every_n_epoch: 3
arms:
  lstm: {config: lstm, tune: {model.optimizer.lr: [0.008, 0.016]}}
  llama: {config: llama, tune: &low {model.optimizer.lr: [0.002, 0.004]}}
  mamba2: {config: mamba2}
  gated-deltanet: {config: gated-deltanet, tune: *low}
  mlstm: {config: mlstm}
  mingru: {config: mingru}
  hybrid: {config: hybrid, tune: *low}
tune: {model.optimizer.lr: [0.004, 0.008]}
