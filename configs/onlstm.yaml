# The lstm starter with two layers of ordered neurons.
extends: lstm
model:
  init_args:
    backbone:
      class_path: ONLSTM
      init_args: {layers: 2, chunk_size: 10, dropout: 0.15}
