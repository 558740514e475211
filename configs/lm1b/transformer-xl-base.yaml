# Transformer-XL base (Dai et al., 2019), 18 layers.
extends: enwik8/transformer-xl-base
model:
  init_args:
    width: 1024
    backbone:
      init_args: {layers: 18, heads: 8, head_width: 128, inner: 4096, memory: 32, dropout: 0.0, attention_dropout: 0.0}
    lexicon:
      init_args: {cutoffs: [60000, 100000, 640000], divisor: 4, tied_projections: false}
    schedule:
      init_args: {warmup: 20000}
data:
  init_args: {path: lm1b, tokenizer: word, min_count: 3, batch_size: 224, segment: 32}
trainer:
  max_steps: 500000
at_test:
  data.segment: 32
  model.backbone.memory: 128
  model.backbone.clamp: null
  model.backbone.same_length: true
