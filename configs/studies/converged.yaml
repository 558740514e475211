# Do the remedies of `bleu` help a translator that has been trained to the end? Train that one first:
#   nextword fit --config configs/studies/configs/translator.yaml --data.path FOLDER/multi30k/tok \
#     --trainer.max_epochs 10 --run_dir FOLDER/translator
base:
  config: configs/translator.yaml
  init_from: $DATA/translator
  data.path: $DATA/multi30k/tok
  model.optimizer.lr: 0.001
  trainer.max_epochs: 2
  trainer.check_val_every_n_epoch: 2  # so that no arm is tested as it stood before its remedy began
arms:
  plain: {}
  CosReg: {model.regularizers+: CosReg}
  scheduled sampling:  # the share of gold inputs falls to 0.75 over the 908 updates
    model.regularizers+: {class_path: ScheduledSampling, init_args: {schedule: linear, slope: 2.75e-4, two_pass: true}}
  DAgger:  # the second epoch adds a roll-out in which 36% of the inputs are the model's own
    model.regularizers+: {class_path: DAgger, init_args: {decay: 0.64}}
seeds: [1, 2, 3]
paired: true
