# Do the models that lose in the lineage catch up with more text? The rates are the lineage's.
base: {config: configs/articles.yaml, data.segment: 32, data.batch_size: 32, data.streams: 32}
arms:
  LSTM: {model.backbone: LSTM, model.optimizer.lr: 0.024}
  Llama: {model.backbone: Llama, model.backbone.inner: 176, model.backbone.window: 64, model.optimizer.lr: 0.003}
axis: {tokens: [500k, 2M, 8M]}
