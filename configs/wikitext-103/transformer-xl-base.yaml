# Transformer-XL base (Dai et al., 2019), 16 layers.
extends: enwik8/transformer-xl-base
model:
  init_args:
    width: 410
    backbone:
      init_args: {layers: 16, heads: 10, head_width: 41, inner: 2100, memory: 150, dropout: 0.1, attention_dropout: 0.0}
    lexicon:
      init_args: {cutoffs: [20000, 40000, 200000], divisor: 1}
    schedule:
      init_args: {warmup: 0}
data:
  init_args: {path: wikitext-103, tokenizer: word, batch_size: 60, segment: 150}
trainer:
  max_steps: 200000
at_test:
  data.segment: 64
  model.backbone.memory: 640
  model.backbone.clamp: 400
  model.backbone.same_length: true
