extends: lstm.yaml
model:
  init_args:
    backbone:
      class_path: RNN
      init_args: {dropout: 0.05}
    optimizer:
      init_args: {lr: 0.003}
