# Does ON-LSTM carry logical inference to longer formulas better than an LSTM?
base: {config: logic, data.path: $DATA/logic}
arms:
  LSTM: {}
  ON-LSTM: {model.backbone: ONLSTM, model.backbone.chunk_size: 10}
