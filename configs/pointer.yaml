# The best model that a laptop trains in minutes: an LSTM, attention, and a pointer that copies recent words.
model:
  class_path: Pointer
  init_args:
    width: 192
    backbone:
      class_path: Stack
      init_args:
        dropout: 0.05
        input_dropout: 0.1
        output_dropout: 0.25
        layers:
          - class_path: LSTM
            init_args: {layers: 1}
          - class_path: SelfAttention
            init_args: {heads: 3, window: 65, qk_norm: true}   # local attention, whatever the segment is
          - class_path: FeedForward
            init_args: {activation: relu2, inner: 576}   # three times the width, which it does not follow
    lexicon:
      class_path: AdaptiveSoftmax
      init_args: {init_std: 0.03, zipf_bias: true}
    regularizers:
      - class_path: GradientClipping
        init_args: {norm: 1.0}
      - class_path: SharedAffixes
    optimizer:
      class_path: Muon
      init_args: {lr: 0.008, weight_decay: 0.1, betas: [0.9, 0.999]}
    groups:
      hidden: {lr: 0.007, weight_decay: 0.3}
    schedule:
      class_path: WSD
      init_args: {warmup: up to 30, cooldown: 0.8}
data:
  init_args: {batch_size: 16, segment: 64, shift: true}
native_bf16: true
trainer:
  max_epochs: 4
