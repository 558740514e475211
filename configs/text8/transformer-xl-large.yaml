# Transformer-XL large (Dai et al., 2019), with the settings for enwik8.
extends: enwik8/transformer-xl-large
data:
  init_args: {path: text8, tokenizer: char}
