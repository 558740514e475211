# Does an RNN survive plain SGD without clipping?
arms:
  clipped: {config: configs/rnn-clipped.yaml}
  unclipped: {config: configs/rnn-unclipped.yaml}
seeds: [1, 2, 3]
