# The first 200 steps of the published AWD-LSTM and ON-LSTM recipes, at full size. metrics.csv has each step's loss.
base: {trainer.max_steps: 200, trainer.log_every_n_steps: 1, data.streams: 40, data.fit_streams: 40}
arms:
  AWD-LSTM: {config: ptb/awd-lstm, trainer.max_epochs: 500}
  ON-LSTM: {config: ptb/onlstm, trainer.max_epochs: 1000}
