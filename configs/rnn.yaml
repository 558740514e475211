# The lstm starter with Elman's simple recurrent network.
extends: lstm
model:
  init_args:
    backbone:
      class_path: RNN
      init_args: {layers: 1, dropout: 0.1}
    optimizer:
      init_args: {lr: 0.003}
