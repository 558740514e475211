# Three `pointer` models from different seeds, whose probabilities are averaged.
model:
  class_path: Ensemble
  init_args:
    configs: [pointer]
    copies: 3
data:
  init_args: {segment: 64}
trainer:
  max_epochs: 1
