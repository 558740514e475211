# Do CosReg, Coupled Adam or plain centring open the cone, and does perplexity gain?
base: {config: configs/cone.yaml}
arms:
  Adam: {}
  CosReg: {model.regularizers+: CosReg}
  Coupled Adam: {model.optimizer: CoupledAdam}
tune: {model.optimizer.lr: [0.01, 0.02, 0.04]}
seeds: [1, 2, 3]
probes:
  - &raw
    name: raw
    probe: Geometry
    probe.tokens: 0
    probe.similarity: [$DATA/wordsim/wordsim353.tsv, $DATA/wordsim/simlex999.txt]
  - {<<: *raw, name: centred, probe.centre: true}
  - {probe: Frequency, probe.split: test}
