# Transformer-XL large (Dai et al., 2019), 18 layers, as in the authors' TensorFlow script.
extends: wikitext-103/transformer-xl-base
model:
  init_args:
    width: 1024
    backbone:
      init_args: {layers: 18, heads: 16, head_width: 64, inner: 4096, memory: 384, dropout: 0.2, attention_dropout: 0.2,
                  init_std: 0.005, untied_biases: true}
    lexicon:
      init_args: {divisor: 4, init_std: 0.005, projection_std: 0.01}
    schedule:
      init_args: {warmup: 16000, floor: 0.01}
data:
  init_args: {batch_size: 128, segment: 384}
trainer:
  max_steps: 4000000
at_test:
  data.segment: 128
  model.backbone.memory: 1600
  model.backbone.clamp: 1000
  model.backbone.same_length: true
