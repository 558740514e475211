# Does ON-LSTM find phrases, and judge minimal pairs better than an LSTM?
arms:
  LSTM:
    config: configs/lstm.yaml
    probes:
      - &pairs {probe: MinimalPairs, probe.path: $DATA/marvin-linzen, probe.limit: 500, probe.normalize: true}
  ON-LSTM:
    config: configs/onlstm.yaml
    probes:
      - *pairs
      - {probe: Parsing, probe.path: $DATA/wsj-sample/all.trees, probe.choose_on: 914}
seeds: [1, 2, 3]
