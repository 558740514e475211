# The lstm starter with two mLSTM blocks of 2024.
extends: lstm
model:
  init_args:
    width: 128
    backbone:
      class_path: XLSTM
      init_args: {layers: 2, dropout: 0.1}
    optimizer:
      init_args: {lr: 0.004}
