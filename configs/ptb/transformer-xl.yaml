# Transformer-XL at the paper's 24M parameters. OUR OWN untuned settings: the authors published none for PTB.
model:
  class_path: LanguageModel
  init_args:
    width: 400
    backbone:
      class_path: TransformerXL
      init_args: {layers: 12, heads: 10, head_width: 40, inner: 1080, memory: 70, dropout: 0.3, attention_dropout: 0.2}
    lexicon:
      class_path: Softmax
      init_args: {init_range: 0.035, zipf_bias: true}
    regularizers:
      - class_path: EmbeddingDropout
        init_args: {rate: 0.15}
      - class_path: GradientClipping
        init_args: {norm: 0.25}
      - class_path: NTASGD
    optimizer:
      class_path: AdamW
      init_args: {lr: 0.0004, weight_decay: 0.1}
    schedule:
      class_path: Constant
      init_args: {warmup: 3000}
data:
  init_args: {path: ptb, batch_size: 32, segment: 70}
trainer:
  max_epochs: 200
at_test:
  model.backbone.memory: 140
  model.backbone.clamp: 139
  model.backbone.same_length: true
