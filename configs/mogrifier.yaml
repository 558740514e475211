# The lstm starter, with the input and the state gating each other before each step.
extends: lstm
model:
  init_args:
    backbone:
      class_path: Mogrifier
      init_args: {layers: 1, rounds: 5, rank: 48, dropout: 0.2}
