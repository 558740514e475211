# Transformer-XL base (Dai et al., 2019), 12 layers.
# batch_size is the authors' total: divide it by devices × accumulate_grad_batches.
model:
  class_path: LanguageModel
  init_args:
    width: 512
    backbone:
      class_path: TransformerXL
      init_args: {layers: 12, heads: 8, head_width: 64, inner: 2048, memory: 512, dropout: 0.1, attention_dropout: 0.0}
    lexicon:
      class_path: AdaptiveSoftmax  # with no cutoffs: a full softmax that starts as the authors' does
      init_args: {cutoffs: []}
    regularizers:
      - class_path: GradientClipping
        init_args: {norm: 0.25}
    optimizer:
      class_path: Adam
      init_args: {lr: 0.00025}
    schedule:
      class_path: Cosine
      init_args: {warmup: 0}
data:
  init_args: {path: enwik8, tokenizer: byte, verbatim: true, batch_size: 22, segment: 512}
trainer:
  max_steps: 400000
  val_check_interval: 4000
  check_val_every_n_epoch: null
at_test:
  data.segment: 80
  model.backbone.memory: 2100
  model.backbone.clamp: 820
  model.backbone.same_length: true
