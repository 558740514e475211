# A linear recurrence for what is near, and attention to look up what is not. Any backbone can be a layer.
extends: gated-deltanet
model:
  init_args:
    backbone:
      class_path: Stack
      init_args:
        dropout: 0.1
        layers:
          - class_path: GatedDeltaNetLayer
          - class_path: FeedForward
          - class_path: SelfAttention
          - class_path: FeedForward
    optimizer:
      init_args: {lr: 0.004}
