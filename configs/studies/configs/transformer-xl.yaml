extends: lstm.yaml
model:
  init_args:
    backbone:
      class_path: TransformerXL
      init_args: {heads: 4, inner: 256, memory: 32, pre_norm: true}
    optimizer:
      init_args: {lr: 0.003}
