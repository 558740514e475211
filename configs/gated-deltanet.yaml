# The lstm starter with two layers of Gated DeltaNet.
extends: lstm
model:
  init_args:
    width: 128
    backbone:
      class_path: GatedDeltaNet
      init_args: {layers: 2, dropout: 0.1}
    optimizer:
      init_args: {lr: 0.008}
