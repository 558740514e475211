# Multi-query associative recall, read by an LSTM. A second --config, or --model.backbone, picks another architecture.
model:
  class_path: Solver
  init_args:
    width: 64
    regularizers:
      - class_path: GradientClipping
        init_args: {norm: 1.0}
    optimizer:
      class_path: AdamW
      init_args: {lr: 0.005, weight_decay: 0.1}
    schedule:
      class_path: WSD
      init_args: {warmup: up to 50, cooldown: 0.3}
data:
  class_path: Recall
  init_args: {batch_size: 32}
trainer:
  max_epochs: 1
