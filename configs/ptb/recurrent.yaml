# `ptb/speedrun` with a second LSTM in place of its attention. It makes other mistakes, which suits an ensemble.
extends: ptb/speedrun
model:
  init_args:
    backbone:
      init_args:
        layers:
          - class_path: LSTM
            init_args: {layers: 1}
          - class_path: LSTM
            init_args: {layers: 1}
          - class_path: FeedForward
            init_args: {activation: relu2, inner: 384}
trainer:
  max_epochs: 9
