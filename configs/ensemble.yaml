# Three `pointer` models from different seeds, whose probabilities are averaged. --model.runs joins your own instead.
model:
  class_path: Ensemble
data:
  init_args: {segment: 64}
trainer:
  max_epochs: 1
