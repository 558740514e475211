# The rates of today's starters, tuned on one novel.
base: {data.path: $DATA/prose-en/pride_and_prejudice.txt, data.tokenizer: bpe, data.vocabulary_size: 2000, trainer.max_epochs: 3}
arms:
  lstm: {config: lstm, tune: null}
  llama: {config: llama}
  mamba2: {config: mamba2}
  gated-deltanet: {config: gated-deltanet}
  mlstm: {config: mlstm}
  mingru: {config: mingru}
  hybrid: {config: hybrid}
  mogrifier: {config: mogrifier, tune: {model.optimizer.lr: [0.008, 0.016]}}
  pointer: {config: pointer, tune: null}
tune: {model.optimizer.lr: [0.005, 0.015]}
