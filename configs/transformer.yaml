# A two-layer vanilla Transformer whose window is one segment, and slides in evaluation.
extends: lstm
model:
  init_args:
    width: 128
    backbone:
      class_path: Transformer
      init_args: {layers: 2, heads: 4, inner: 512, dropout: 0.1}
    optimizer:
      init_args: {lr: 0.003}
    schedule:
      init_args: {warmup: up to 100}
data:
  init_args: {batch_size: 11, segment: 64}  # the same tokens in a step, and a longer window
