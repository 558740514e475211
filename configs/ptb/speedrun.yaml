# Our own recipe for a good PTB perplexity in ten to twenty minutes on two cores.
extends: pointer
model:
  init_args:
    width: 256
    window: 256
    backbone:
      init_args:
        layers:
          - class_path: LSTM
            init_args: {layers: 1}
          - class_path: SelfAttention
            init_args: {heads: 4, window: 65, qk_norm: true}
          - class_path: FeedForward
            init_args: {activation: relu2, inner: 576}
    lexicon:
      init_args: {cutoffs: [1000, 4000]}
    regularizers:
      - class_path: GradientClipping
        init_args: {norm: 1.0}
      - class_path: EmbeddingDropout
        init_args: {rate: 0.07}
      - class_path: WeightDrop
        init_args: {rate: 0.1}
      - class_path: SharedAffixes
    optimizer:
      init_args: {weight_decay: 0.15}
    groups:
      hidden: {lr: 0.005, weight_decay: 0.45}
    schedule:
      init_args: {warmup: 30}
data:
  init_args: {path: ptb, batch_size: 32, fit_streams: 32}
trainer:
  max_epochs: 10
at_test:
  model.reach: 2000
