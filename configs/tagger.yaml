# A bidirectional LSTM with character features and a CRF. It also segments Chinese.
model:
  class_path: Tagger
  init_args:
    width: 128
    characters: 96
    dropout: 0.4
    backbone:
      class_path: LSTM
      init_args: {layers: 1, output_dropout: 0.3}
    regularizers:
      - class_path: GradientClipping
        init_args: {norm: 1.0}
      - class_path: EmbeddingDropout
        init_args: {rate: 0.05}
    optimizer:
      class_path: AdamW
      init_args: {lr: 0.006, weight_decay: 0.05}
    schedule:
      class_path: Cosine
      init_args: {warmup: up to 30}
data:
  class_path: TaggedData
  init_args: {batch_size: 32, lowercase: true}
trainer:
  max_epochs: 10
