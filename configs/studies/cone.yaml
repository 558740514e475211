# What makes the cone of word vectors, and does Coupled Adam gain anything that an output bias does not?
base: {config: configs/cone.yaml, tokens: 500k, data.streams: 32}
arms:
  paper: {}
  output bias: &bias {model.lexicon.bias: true, model.lexicon.zipf_bias: true}
  Coupled Adam: &coupled {model.optimizer: CoupledAdam, tune: {model.optimizer.lr: [0.01, 0.02]}}
  Coupled Adam and a bias: {<<: [*coupled, *bias], against: output bias}
tune: {model.optimizer.lr: [0.02, 0.04]}
seeds: [1, 2, 3]
probes: [{probe: Geometry, probe.ranks: train, probe.tokens: 1000}]
columns: [Geometry/mean_cosine]
