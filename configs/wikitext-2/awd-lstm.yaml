# AWD-LSTM (Merity et al., 2018), with the settings of the authors' code.
extends: ptb/awd-lstm
model:
  init_args:
    backbone:
      init_args: {input_dropout: 0.65, dropout: 0.2}
data:
  init_args: {path: wikitext-2, batch_size: 80}
trainer:
  max_epochs: 750
