# Do the attention models, which lose in the lineage, catch up with more text? The shapes are the lineage's.
# Each rate beat its half and its double on validation at two million tokens.
base: {config: configs/articles.yaml, data.segment: 32, data.batch_size: 32, data.streams: 32}
arms:
  LSTM: {model.backbone: LSTM, model.optimizer.lr: 0.012}
  Transformer:
    model.backbone:
      class_path: Transformer
      init_args: {layers: 2, dropout: 0, inner: 256, window: 32, stride: null}
    model.optimizer.lr: 0.006
  Llama: {model.backbone: Llama, model.backbone.inner: 176, model.backbone.window: 64, model.optimizer.lr: 0.003}
  Hybrid:
    model.backbone:
      class_path: Stack
      init_args:
        layers:
          - class_path: GatedDeltaNetLayer
          - {class_path: FeedForward, init_args: {inner: 152}}
          - {class_path: SelfAttention, init_args: {window: 64}}
          - {class_path: FeedForward, init_args: {inner: 152}}
    model.optimizer.lr: 0.003
axis: {tokens: [500k, 2M, 8M]}
