# Does ON-LSTM carry logical inference to longer formulas better than an LSTM?
base:
  config: logic
  data.path: $DATA/logic
  data.hold_out: any
  model.schedule.warmup: 100
  trainer.max_epochs: 4
  native_bf16: true
arms:
  LSTM: {}
  ON-LSTM: {model.backbone: ONLSTM, model.backbone.hidden: [120], model.backbone.chunk_size: 10}
tune: {model.optimizer.lr: [0.005, 0.01, 0.02]}
seeds: [1, 2, 3]
