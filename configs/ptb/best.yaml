# Our own best PTB perplexity: an ensemble, whose members train two at a time.
model:
  class_path: Ensemble
  init_args:
    configs: [ptb/speedrun, ptb/deep, ptb/recurrent, ptb/speedrun, ptb/recurrent, kneser-ney]
    jobs: 2
data:
  init_args: {path: ptb, segment: 64, fit_streams: 32}
trainer:
  max_epochs: 1
