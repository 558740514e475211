# The lstm starter with gated recurrent units.
extends: lstm
model:
  init_args:
    backbone:
      class_path: GRU
      init_args: {layers: 1, dropout: 0.2}
    optimizer:
      init_args: {lr: 0.005}
