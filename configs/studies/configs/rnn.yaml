extends: lstm.yaml
model:
  init_args:
    backbone: {class_path: RNN}
    optimizer:
      init_args: {lr: 0.003}
