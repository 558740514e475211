# A small tied LSTM that learns well on a laptop. The other architectures' starters extend it.
model:
  class_path: LanguageModel
  init_args:
    width: 200
    backbone:
      class_path: LSTM
      init_args: {layers: 1, dropout: 0.2}
    lexicon:
      class_path: Softmax
      init_args: {zipf_bias: true}
    regularizers:
      - class_path: GradientClipping
        init_args: {norm: 0.25}
    optimizer:
      class_path: AdamW
      init_args: {lr: 0.008, weight_decay: 0.05}
    schedule:
      class_path: Cosine
      init_args: {warmup: up to 30}
data:
  init_args: {batch_size: 20, segment: 35, shift: true}
trainer:
  max_epochs: 4
