# AWD-LSTM's training, made small: one layer of 64 on a tenth of WikiText-2, with lighter dropout to suit that size.
extends: wikitext-2/awd-lstm
model:
  init_args:
    width: 64
    backbone:
      init_args: {layers: 1, hidden: 64, input_dropout: 0.1, dropout: 0.0, output_dropout: 0.1}
    regularizers:
      - {class_path: WeightDrop, init_args: {rate: 0.2}}
      - {class_path: EmbeddingDropout, init_args: {rate: 0.05}}
      - {class_path: AR, init_args: {alpha: 2.0}}
      - {class_path: TAR, init_args: {beta: 1.0}}
      - {class_path: GradientClipping, init_args: {norm: 0.25}}
      # Validation stalls at about the eighth epoch. Averaging from there in every run keeps a seed's runs alike.
      - {class_path: NTASGD, init_args: {restart_epoch: 8}}
    optimizer:
      init_args: {fused: true}
data:
  init_args: {vocabulary_size: 5000, batch_size: 16, segment: 32, fit_streams: 64, streams: 64}
native_bf16: true
trainer: {max_epochs: 12, limit_train_batches: 0.1, check_val_every_n_epoch: 4}
