# Adam rescales each step, which hides what clipping does. So this is plain SGD, at a constant rate, for one epoch.
extends: rnn.yaml
model:
  init_args:
    backbone:
      init_args: {layers: 1}
    regularizers:
      - class_path: GradientClipping
        init_args: {norm: 0.25}
    optimizer:
      class_path: SGD
      init_args: {lr: 5.0, weight_decay: 0.0, fused: true}
    schedule:
      class_path: Constant
      init_args: {warmup: 0}
trainer:
  max_epochs: 1
