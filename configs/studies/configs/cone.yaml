# Gao et al.'s setting, made small: a tied full softmax without a bias, and Adam without decay.
extends: lstm
model:
  init_args:
    width: 64
    backbone:
      init_args: {layers: 1, dropout: 0.0}
    lexicon:
      init_args: {zipf_bias: false, bias: false}
    optimizer:
      init_args: {lr: 0.01, weight_decay: 0.0, fused: true}
    schedule:
      init_args: {warmup: 30}
data:
  init_args: {path: ptb, batch_size: 16, segment: 32, shift: true, fit_streams: 32}
native_bf16: true
