# Does ON-LSTM judge minimal pairs better than an LSTM? Subwords leave no word of a pair unknown.
base:
  config: configs/budget.yaml
  data.path: wikitext-2
  data.tokenizer: bpe
  data.vocabulary_size: 8000
  data.lowercase: true
  data.streams: 32
arms:
  LSTM: {}
  ON-LSTM: {model.backbone: ONLSTM, model.backbone.chunk_size: 8}
tune: {model.optimizer.lr: [0.012, 0.024, 0.048]}
seeds: [1, 2, 3]
probes:
  - {probe: MinimalPairs, probe.path: $DATA/marvin-linzen, probe.limit: 300}
