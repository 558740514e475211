# The small LSTM of Zaremba et al. (2014), without dropout.
# The authors sum the loss over a segment's 20 steps. Ours is a mean, so their rate of 1 is 20 here
# and their clipping norm of 5 is 0.25. As in their code, the rate first falls after epoch 5.
model:
  class_path: LanguageModel
  init_args:
    width: 200
    init_range: 0.1
    backbone:
      class_path: LSTM
      init_args: {layers: 2, dropout: 0.0, locked: false}
    lexicon:
      class_path: Softmax
      init_args: {tied: false}
    regularizers:
      - class_path: GradientClipping
        init_args: {norm: 0.25}
    optimizer:
      class_path: SGD
      init_args: {lr: 20.0}
    schedule:
      class_path: Step
      init_args: {hold: 5, divisor: 2.0}
data:
  init_args: {path: ptb, batch_size: 20, segment: 20}
trainer:
  max_epochs: 13
