# Bengio's feed-forward 5-gram network, tied and with dropout.
extends: lstm
model:
  init_args:
    width: 128
    backbone:
      class_path: NPLM
      init_args: {order: 5, dropout: 0.1}
    optimizer:
      init_args: {lr: 0.004}
