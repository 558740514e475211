# `ptb/speedrun` with a second LSTM, more dropout and more epochs: the best single model in `ptb/best`.
extends: ptb/speedrun
model:
  init_args:
    backbone:
      init_args:
        output_dropout: 0.3
        layers:
          - class_path: LSTM
            init_args: {layers: 1}
          - class_path: LSTM
            init_args: {layers: 1}
          - class_path: SelfAttention
            init_args: {heads: 4, window: 65, qk_norm: true}
          - class_path: FeedForward
            init_args: {activation: relu2, inner: 576}
    regularizers+:
      - class_path: WeightDrop
        init_args: {rate: 0.2}
trainer:
  max_epochs: 13
