# ON-LSTM (Shen et al., 2019), with the settings of the authors' code.
extends: ptb/awd-lstm
model:
  init_args:
    backbone:
      class_path: ONLSTM
      init_args: {layers: 3, hidden: 1150, chunk_size: 10, weight_drop: 0.45,
                  input_dropout: 0.5, dropout: 0.3, output_dropout: 0.45}
    regularizers:
      - class_path: EmbeddingDropout
        init_args: {rate: 0.1}
      - class_path: AR
        init_args: {alpha: 2.0, dropped: false}
      - class_path: TAR
        init_args: {beta: 1.0}
      - class_path: VariableBPTT
      - class_path: GradientClipping
        init_args: {norm: 0.25}
      - class_path: NTASGD
        init_args: {restart_epoch: 500}
trainer:
  max_epochs: 1000
