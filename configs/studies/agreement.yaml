# Does ON-LSTM carry agreement further than an LSTM? Give --data the folder that agreement.py, beside this file, fills.
base:
  config: lstm
  data.path: $DATA/agreement/corpus.txt
  data.tokenizer: word
  data.context: sentence
  model.width: 48
  model.lexicon.init_range: 1.0  # from small vectors, most seeds never tell singular from plural
  trainer.max_epochs: 6
arms:
  LSTM: {model.backbone.layers: 2, model.backbone.dropout: 0.1}
  ON-LSTM: {model.backbone: ONLSTM, model.backbone.layers: 2, model.backbone.chunk_size: 4, model.backbone.dropout: 0.1}
tune: {model.optimizer.lr: [0.008, 0.016]}
seeds: [1, 2, 3, 4, 5, 6, 7, 8]
probes:
  - {name: short, probe: MinimalPairs, probe.path: $DATA/agreement/short.tsv}
  - {name: long, probe: MinimalPairs, probe.path: $DATA/agreement/long.tsv}
