# AWD-LSTM (Merity et al., 2018), with the settings of the authors' code.
model:
  class_path: LanguageModel
  init_args:
    width: 400
    backbone:
      class_path: LSTM
      init_args: {layers: 3, hidden: 1150, input_dropout: 0.4, dropout: 0.25, output_dropout: 0.4}
    lexicon:
      class_path: Softmax
    regularizers:
      - class_path: WeightDrop
        init_args: {rate: 0.5}
      - class_path: EmbeddingDropout
        init_args: {rate: 0.1}
      - class_path: AR
        init_args: {alpha: 2.0}
      - class_path: TAR
        init_args: {beta: 1.0}
      - class_path: VariableBPTT
      - class_path: GradientClipping
        init_args: {norm: 0.25}
      - class_path: NTASGD
    optimizer:
      class_path: SGD
      init_args: {lr: 30.0, weight_decay: 1.2e-6}
data:
  init_args: {path: ptb, batch_size: 20, segment: 70}
trainer:
  max_epochs: 500
