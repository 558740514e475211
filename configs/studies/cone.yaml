# Which ingredient makes the cone of word vectors? Each arm changes one thing in the paper's setting.
base: {config: configs/cone.yaml}
arms:
  paper: {}
  output bias: {model.lexicon.bias: true, model.lexicon.zipf_bias: true}
  weight decay: {model.optimizer.weight_decay: 0.1}
  untied: {model.lexicon.tied: false}
  SGD: {model.optimizer: SGD, model.optimizer.fused: true, tune: {model.optimizer.lr: [7.5, 15, 30]}}
  no rare words: {data.vocabulary_size: 1000}
  unseen tokens: {data.tokenizer: bpe, data.vocabulary_size: 4000}
tune: {model.optimizer.lr: [0.005, 0.01, 0.02]}
seeds: [1, 2, 3]
probes: [{probe: Geometry, probe.ranks: train, probe.tokens: 1000}]
