# One pass over WikiText-2's articles, in segments of 64.
extends: budget.yaml
model:
  init_args:
    backbone:
      class_path: TransformerXL
      init_args: {layers: 2, heads: 4, inner: 256, memory: 64, pre_norm: true, dropout: 0.0}
    lexicon:
      init_args: {cutoffs: [1000, 4000, 12000], divisor: 2, projection_std: 0.1}
data:
  init_args: {path: wikitext-2, batch_size: 16, segment: 64, streams: 10}
