# An LSTM that labels pairs of sentences. Without --data.path it learns logical inference from generated formulas.
model:
  class_path: PairClassifier
  init_args:
    width: 32
    inner: 256
    backbone:
      class_path: LSTM
      init_args: {hidden: [120]}
    regularizers:
      - class_path: GradientClipping
        init_args: {norm: 1.0}
    optimizer:
      class_path: AdamW
      init_args: {lr: 0.005, weight_decay: 0.05}
    schedule:
      class_path: Cosine
      init_args: {warmup: up to 100}
data:
  class_path: PairData
  init_args: {batch_size: 128}
trainer:
  max_epochs: 10
