# A two-layer Transformer-XL that remembers two segments.
extends: lstm
model:
  init_args:
    width: 128
    backbone:
      class_path: TransformerXL
      init_args: {layers: 2, heads: 4, inner: 512, memory: 70, dropout: 0.1}
    optimizer:
      init_args: {lr: 0.003}
    schedule:
      init_args: {warmup: up to 100}
