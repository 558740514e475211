# Our own recipe for a character model of Tiny Shakespeare, in a minute or two on a CPU.
model:
  class_path: LanguageModel
  init_args:
    width: 256
    backbone:
      class_path: Stack
      init_args:
        layers:
          - class_path: LSTM
            init_args: {layers: 1}
          - class_path: FeedForward
            init_args: {activation: relu2, inner: 512}
    lexicon:
      class_path: Softmax
      init_args: {tied: false, zipf_bias: true}
    regularizers:
      - class_path: GradientClipping
        init_args: {norm: 1.0}
    optimizer:
      class_path: Muon
      init_args: {lr: 0.005, weight_decay: 0.25, betas: [0.9, 0.999]}
    schedule:
      class_path: WSD
      init_args: {warmup: 30, cooldown: 0.8}
data:
  init_args: {path: tinyshakespeare, batch_size: 64, segment: 32, shift: true, fit_streams: 32}
native_bf16: true
trainer:
  max_epochs: 3
