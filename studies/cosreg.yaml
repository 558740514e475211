# Does CosReg open the cone of word vectors, and lower perplexity?
arms:
  LSTM: {config: configs/lstm.yaml}
  LSTM with CosReg: {config: configs/lstm.yaml, model.regularizers+: CosReg}
  Transformer: {config: configs/transformer.yaml}
  Transformer with CosReg: {config: configs/transformer.yaml, model.regularizers+: CosReg}
seeds: [1, 2, 3]
probes:
  - {probe: Geometry, probe.similarity: [$DATA/wordsim/wordsim353.tsv, $DATA/wordsim/simlex999.txt]}
