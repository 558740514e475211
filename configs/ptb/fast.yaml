# Our own recipe for a good PTB perplexity in the least time on a CPU.
extends: lstm
model:
  init_args:
    backbone:
      init_args: {dropout: 0.1}
    lexicon:
      class_path: AdaptiveSoftmax
      init_args: {cutoffs: [1000, 4000], init_std: 0.06, zipf_bias: true}
    optimizer:
      init_args: {lr: 0.008, weight_decay: 0.1, fused: true}
    schedule:
      init_args: {warmup: 30}
data:
  init_args: {path: ptb, batch_size: 48, segment: 20, shift: false}
trainer:
  max_epochs: 3
