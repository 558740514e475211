# Transformer-XL large (Dai et al., 2019), 24 layers.
extends: enwik8/transformer-xl-base
model:
  init_args:
    width: 1024
    backbone:
      init_args: {layers: 24, heads: 8, head_width: 128, inner: 3072, memory: 768, dropout: 0.15, attention_dropout: 0.15}
    schedule:
      init_args: {warmup: 4000}
data:
  init_args: {batch_size: 64, segment: 768}
trainer:
  max_steps: 400000
at_test:
  data.segment: 128
  model.backbone.memory: 3800
  model.backbone.clamp: 1000
  model.backbone.same_length: true
