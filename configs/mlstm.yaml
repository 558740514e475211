# Two mLSTM blocks of 2024, trained as the llama starter is.
extends: llama
model:
  init_args:
    backbone:
      class_path: XLSTM
      init_args: {layers: 2, dropout: 0.1}
    lexicon:
      init_args: {bias: true, zipf_bias: true}
    optimizer:
      init_args: {lr: 0.015}
