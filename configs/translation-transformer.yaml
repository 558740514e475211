# A small Transformer encoder-decoder, whose one embedding serves both languages and the output layer.
model:
  class_path: TransformerTranslator
  init_args:
    width: 128
    layers: 2
    heads: 4
    inner: 384
    dropout: 0.1
    lexicon:
      class_path: Softmax
      init_args: {zipf_bias: true}
    regularizers:
      - class_path: GradientClipping
        init_args: {norm: 1.0}
    optimizer:
      class_path: AdamW
      init_args: {lr: 0.004, betas: [0.9, 0.98], weight_decay: 0.1}
    schedule:
      class_path: Cosine
      init_args: {warmup: up to 300}
data:
  class_path: ParallelData
  init_args: {batch_size: 64, tokenizer: bpe, vocabulary_size: 4000}
trainer:
  max_epochs: 8
