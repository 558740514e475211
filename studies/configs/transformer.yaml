extends: lstm.yaml
model:
  init_args:
    backbone:
      class_path: Transformer
      init_args: {heads: 4, inner: 256, window: 32}
    optimizer:
      init_args: {lr: 0.003}
