extends: lstm.yaml
model:
  init_args:
    backbone:
      class_path: TransformerXL
      init_args: {layers: 2, heads: 4, inner: 256, memory: 32, pre_norm: true, dropout: 0.05}
    optimizer:
      init_args: {lr: 0.003}
