# Does CosReg lower perplexity as AWD-LSTM is trained, and what changes with Adam or without an output bias?
base: {config: configs/awd.yaml}
arms:
  SGD: {tune: &sgd {model.optimizer.lr: [10.0, 20.0]}, seeds: &eight [1, 2, 3, 4, 5, 6, 7, 8]}
  SGD + CosReg:
    model.regularizers+: CosReg
    tune: &sgd_and_weight {<<: *sgd, model.regularizers.gamma: [0.1, 1.0]}
    seeds: *eight
  SGD + CosReg at 1: {model.regularizers+: CosReg, tune: *sgd, seeds: *eight}  # the paper's weight
  SGD, no bias: {model.lexicon.bias: false, tune: *sgd}
  SGD, no bias + CosReg:
    model.lexicon.bias: false
    model.regularizers+: CosReg
    tune: *sgd_and_weight
    against: SGD, no bias
  Adam: &adam {model.optimizer: Adam, model.optimizer.fused: true, tune: &rates {model.optimizer.lr: [0.01, 0.02]}}
  Adam + CosReg:
    <<: *adam
    model.regularizers+: CosReg
    tune: &adam_and_weight {<<: *rates, model.regularizers.gamma: [0.1, 1.0]}
    against: Adam
  Adam, no bias: {<<: *adam, model.lexicon.bias: false}
  Adam, no bias + CosReg:
    <<: *adam
    model.lexicon.bias: false
    model.regularizers+: CosReg
    tune: *adam_and_weight
    against: Adam, no bias
seeds: [1, 2, 3]
paired: true
probes: [{probe: Geometry, probe.tokens: 0}]
