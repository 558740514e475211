# Rolling out takes twice as long as training, so this experiment has a smaller budget than the others.
extends: lstm.yaml
model:
  init_args:
    backbone:
      init_args: {layers: 1}
    schedule:
      init_args: {warmup: 30}
data:
  init_args: {batch_size: 64}
trainer:
  max_epochs: 2
