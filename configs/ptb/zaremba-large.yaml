# The large LSTM of Zaremba et al. (2014).
# Rate and clipping norm are the authors' 1 and 10, restated for a mean loss over 35 steps.
extends: ptb/zaremba-medium
model:
  init_args:
    width: 1500
    init_range: 0.04
    backbone:
      init_args: {dropout: 0.65}
    regularizers:
      - class_path: GradientClipping
        init_args: {norm: 0.285714}
    schedule:
      init_args: {hold: 15, divisor: 1.15}
trainer:
  max_epochs: 55
