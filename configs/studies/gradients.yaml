# How far back does the gradient reach in an RNN, a GRU and an LSTM?
arms:
  LSTM: {config: configs/lstm.yaml}
  GRU: {config: configs/gru.yaml}
  RNN: {config: configs/rnn.yaml}
seeds: [1, 2, 3]
probes: [GradientFlow]
