# Do scheduled sampling and DAgger stop errors from compounding? Give --data the folder that refrains.py fills.
base:
  config: lstm
  data.path: $DATA/refrains.txt
  data.unwrap: false
  data.tokenizer: word
  data.context: sentence
  data.segment: 41
  model.width: 64
  model.backbone.dropout: 0.0
  trainer.max_epochs: 8
  trainer.check_val_every_n_epoch: 8
arms:
  teacher forcing: {}
  scheduled sampling:  # the share of gold inputs falls to 0.75 over the run
    model.regularizers+: {class_path: ScheduledSampling, init_args: {schedule: linear, slope: 1.9e-4}}
  DAgger:  # in the last roll-out, 30% of the inputs are the model's own
    model.regularizers+: {class_path: DAgger, init_args: {decay: 0.95}}
tune: {model.optimizer.lr: [0.016, 0.032]}
seeds: [1, 2, 3, 4, 5]
probes:
  - {probe: ExposureBias, probe.prompt: 5, probe.lengths: [1, 4, 8, 16, 24, 36], probe.split: test}
