# A Transformer for Multi30k, with a tied softmax without a bias and Adam without decay, as Gao et al. have it.
extends: translation-transformer
model:
  init_args:
    width: 64
    inner: 192
    dropout: 0.0
    bleu_tokenizer: none
    lexicon:
      init_args: {zipf_bias: false, bias: false}
    optimizer:
      init_args: {weight_decay: 0.0}
    schedule:
      init_args: {warmup: 150}
data:
  init_args: {source: de, target: en}
trainer:
  max_epochs: 3
