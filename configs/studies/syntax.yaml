# Can an LSTM that is trained on WikiText-2 until it stalls judge agreement across a clause?
base:
  config: configs/budget.yaml
  data.path: wikitext-2
  data.tokenizer: bpe  # which leaves no word of a pair unknown
  data.vocabulary_size: 8000
  data.lowercase: true
  data.streams: 32
  model.backbone.dropout: 0.1
  model.optimizer.lr: 0.012
arms:
  LSTM: {}
axis: {tokens: [2M, 16M]}
probes:
  - {probe: MinimalPairs, probe.path: $DATA/marvin-linzen, probe.limit: 300}
