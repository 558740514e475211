# The lineage's budget: this lexicon and optimizer, and two million tokens of PTB in these batches.
extends: lstm
model:
  init_args:
    width: 128
    backbone:
      init_args: {layers: 2, dropout: 0.0}
    lexicon:
      class_path: AdaptiveSoftmax
      init_args: {cutoffs: [1000, 4000], init_std: 0.06, zipf_bias: true}
    optimizer:
      init_args: {lr: 0.008, weight_decay: 0.1, fused: true}
    schedule:
      init_args: {warmup: 100}
data:
  init_args: {path: ptb, batch_size: 32, segment: 32, shift: true, fit_streams: 32}
tokens: 2M
native_bf16: true
