# Does the mLSTM need its convolution to look keys up?
base: {config: recall, model.schedule.warmup: 50}
arms:
  block of 2025: {model.backbone: MLSTM}
  block of 2024: {model.backbone: XLSTM}
tune: {model.optimizer.lr: [0.0025, 0.005, 0.01]}
seeds: [1, 2, 3]
