# A GRU encoder-decoder with attention, over one BPE vocabulary for both languages.
model:
  class_path: Translator
  init_args:
    width: 192
    dropout: 0.15
    backbone:
      class_path: GRU
      init_args: {layers: 1, dropout: 0.15, locked: false}
    lexicon:
      class_path: Softmax
      init_args: {zipf_bias: true, init_range: 0.2}
    regularizers:
      - class_path: GradientClipping
        init_args: {norm: 1.0}
    optimizer:
      class_path: AdamW
      init_args: {lr: 0.004, weight_decay: 0.1}
    schedule:
      class_path: Cosine
      init_args: {warmup: up to 100}
data:
  class_path: ParallelData
  init_args: {batch_size: 64, tokenizer: bpe, vocabulary_size: 4000}
trainer:
  max_epochs: 6
