# Transformer-XL large (Dai et al., 2019), 24 layers, as in the authors' TensorFlow script.
extends: lm1b/transformer-xl-base
model:
  init_args:
    width: 1280
    backbone:
      init_args: {layers: 24, heads: 16, head_width: 80, inner: 8192, dropout: 0.05, attention_dropout: 0.05,
                  init_std: 0.005, untied_biases: true}
    lexicon:
      init_args: {init_std: 0.005, projection_std: 0.01}
    optimizer:
      init_args: {lr: 0.0001}
    schedule:
      init_args: {warmup: 30000, floor: 0.01}
data:
  init_args: {batch_size: 512}
trainer:
  max_steps: 1200000
at_test:
  data.segment: 32
  model.backbone.memory: 128
  model.backbone.clamp: null
  model.backbone.same_length: true
