# Does ON-LSTM carry logical inference to longer formulas better than an LSTM?
base:
  config: logic
  data.path: $DATA/logic
  data.hold_out: any
  model.schedule.warmup: 100
  trainer.max_epochs: 10
  trainer.check_val_every_n_epoch: 2
  native_bf16: true
arms:
  LSTM: {model.backbone.hidden: [80]}
  ON-LSTM: {model.backbone: ONLSTM, model.backbone.hidden: [80], model.backbone.chunk_size: 8}
tune: {model.optimizer.lr: [0.005, 0.01]}
seeds: [1, 2, 3, 4, 5, 6, 7, 8]
