# A small BERT: the `llama` starter's layers, reading each line in both directions.
model:
  class_path: MaskedLM
  init_args:
    width: 128
    mask_rate: 0.3
    backbone:
      class_path: Llama
      init_args: {layers: 2}
    lexicon:
      class_path: Softmax
      init_args: {zipf_bias: true}
    regularizers:
      - class_path: GradientClipping
        init_args: {norm: 1.0}
    optimizer:
      class_path: Muon
      init_args: {lr: 0.005, weight_decay: 0.1, betas: [0.9, 0.999]}
    schedule:
      class_path: WSD
      init_args: {warmup: up to 30, cooldown: 0.8}
data:
  init_args: {context: sentence, batch_size: 8, segment: 128}
trainer:
  max_epochs: 12   # an epoch predicts only a part of the tokens
