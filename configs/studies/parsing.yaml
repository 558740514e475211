# Does ON-LSTM find phrases without seeing a tree?
arms:
  ON-LSTM: {config: configs/onlstm.yaml}
seeds: [1, 2, 3]
probes:
  - {probe: Parsing, probe.path: $DATA/wsj-sample/all.trees, probe.choose_on: 914}
