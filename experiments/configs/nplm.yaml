extends: lstm.yaml
model:
  init_args:
    backbone:
      class_path: NPLM
      init_args: {order: 5}
    optimizer:
      init_args: {lr: 0.004}
