# A two-layer Transformer-XL that remembers one segment.
extends: lstm
model:
  init_args:
    width: 128
    backbone:
      class_path: TransformerXL
      init_args: {layers: 2, heads: 4, inner: 512, memory: 48, dropout: 0.1}
    optimizer:
      init_args: {lr: 0.003, weight_decay: 0.1}
    schedule:
      init_args: {warmup: up to 100}
data:
  init_args: {batch_size: 16, segment: 48}
