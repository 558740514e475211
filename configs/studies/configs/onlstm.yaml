extends: lstm.yaml
model:
  init_args:
    backbone:
      class_path: ONLSTM
      init_args: {chunk_size: 8, dropout: 0.05}
