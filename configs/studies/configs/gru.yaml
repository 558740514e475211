extends: lstm.yaml
model:
  init_args:
    backbone: {class_path: GRU}
    optimizer:
      init_args: {lr: 0.005}
