# Maximum entropy, with trigram and skip-gram features and a Gaussian prior.
model:
  class_path: MaxEnt
  init_args:
    order: 3
    skips: 2
    regularizers:
      - class_path: GaussianPrior
        init_args: {variance: 4.0}
    optimizer:
      class_path: Adagrad
      init_args: {lr: 1.0, initial_accumulator_value: 1.0e-6}
data:
  init_args: {batch_size: 64, segment: 16, shift: true}
trainer:
  max_epochs: 3
