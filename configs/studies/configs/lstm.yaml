# The budget of the studies of single claims: this width and lexicon, and three passes over PTB in these batches.
extends: lstm
model:
  init_args:
    width: 128
    backbone:
      init_args: {layers: 2, dropout: 0.05}
    lexicon:
      class_path: AdaptiveSoftmax
      init_args: {cutoffs: [1000, 4000], init_std: 0.06, zipf_bias: true}
    optimizer:
      init_args: {lr: 0.008, weight_decay: 0.1, fused: true}
    schedule:
      init_args: {warmup: 100}
data:
  init_args: {path: ptb, batch_size: 24, segment: 32, shift: false}
trainer:
  max_epochs: 3
