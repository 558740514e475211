# A modified Kneser-Ney 5-gram. It is counted, not trained, in seconds.
model:
  class_path: KneserNey
  init_args: {order: 5}
data:
  # No n-gram reaches past a line's start, so these settings change the speed and never the figure.
  init_args: {segment: 2048, fit_streams: 1}
trainer:
  max_epochs: 1
