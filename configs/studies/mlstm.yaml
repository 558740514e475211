# The two mLSTM blocks under the lineage's budget.
base: {config: configs/budget.yaml, data.streams: 16, trainer.check_val_every_n_epoch: 2}
arms:
  block of 2025: {model.backbone: MLSTM, model.backbone.inner: 176, model.optimizer.lr: 0.006}  # the lineage's rate
  block of 2024: {model.backbone: XLSTM, tune: {model.optimizer.lr: [0.006, 0.012]}}
match: {parameters: 1.55M, by: model.width}
seeds: [1, 2, 3]
