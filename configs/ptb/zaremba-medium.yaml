# The medium LSTM of Zaremba et al. (2014).
# Rate and clipping norm are the authors' 1 and 5, restated for a mean loss over 35 steps.
extends: ptb/zaremba-small
model:
  init_args:
    width: 650
    init_range: 0.05
    backbone:
      init_args: {dropout: 0.5}
    regularizers:
      - class_path: GradientClipping
        init_args: {norm: 0.142857}
    optimizer:
      init_args: {lr: 35.0}
    schedule:
      init_args: {hold: 7, divisor: 1.2}
data:
  init_args: {segment: 35}
trainer:
  max_epochs: 39
