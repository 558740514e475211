# Do the remedies for the cone, or those for exposure bias, raise a translator's BLEU?
base: {config: configs/translator.yaml, data.path: $DATA/multi30k/tok}
arms:
  plain: {}
  CosReg: {model.regularizers+: CosReg}
  Coupled Adam:
    model.optimizer: CoupledAdam
    model.optimizer.betas: [0.9, 0.98]
    tune: {model.optimizer.lr: [0.004, 0.008, 0.016]}
  Coupled Adam with a rate for the tables:
    model.optimizer: CoupledAdam
    model.optimizer.betas: [0.9, 0.98]
    model.optimizer.lr: 0.004
    tune: {model.groups.tables.lr: [0.004, 0.008, 0.016]}
  scheduled sampling:  # the share of gold inputs falls to 0.75 over the 1,362 updates
    model.regularizers+: {class_path: ScheduledSampling, init_args: {schedule: linear, slope: 1.8e-4, two_pass: true}}
  DAgger:  # the second and third epochs add roll-outs in which 20% and 36% of the inputs are the model's own
    model.regularizers+: {class_path: DAgger, init_args: {decay: 0.8}}
tune: {model.optimizer.lr: [0.002, 0.004, 0.008]}
seeds: [1, 2, 3]
probes: [{probe: Geometry, probe.tokens: 0}]
