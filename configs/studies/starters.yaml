# The rates of today's starters, tuned on one novel.
base:
  data.path: $DATA/prose-en/pride_and_prejudice.txt
  data.unwrap: false  # the file as it stands, with its end held out
  data.keep_licence: true
  data.hold_out: end
  data.tokenizer: bpe
  data.vocabulary_size: 2000
  model.schedule.warmup: 30
  trainer.max_epochs: 3
arms:
  lstm: {config: lstm, data.shift: false, tune: null}
  llama: {config: llama}
  mamba2: {config: mamba2}
  gated-deltanet: {config: gated-deltanet}
  mlstm: {config: mlstm}
  mingru: {config: mingru}
  hybrid: {config: hybrid}
  mogrifier: {config: mogrifier, data.shift: false, tune: {model.optimizer.lr: [0.008, 0.016]}}
  pointer: {config: pointer, tune: null}
tune: {model.optimizer.lr: [0.005, 0.015]}
