# Has a character model any exposure bias on natural text, and what do scheduled sampling and DAgger do to it?
base:
  data.path: tinyshakespeare
  data.tokenizer: char
  data.streams: 16
  model.width: 64
  model.backbone.dropout: 0.0
  trainer.max_epochs: 2
arms:
  teacher forcing: {config: lstm}
  scheduled sampling:  # the share of gold inputs falls to 0.75 over the run
    config: lstm
    model.regularizers+: {class_path: ScheduledSampling, init_args: {schedule: linear, slope: 8.6e-5, greedy: true, two_pass: true}}
  DAgger:  # the second epoch adds roll-outs in which 25% of the inputs are the model's own
    config: lstm
    model.regularizers+: {class_path: DAgger, init_args: {decay: 0.75, greedy: true}}
  judge: {config: kneser-ney, model.order: 6, trainer.max_epochs: 1, probes: []}
tune: {model.optimizer.lr: [0.016, 0.032]}
seeds: [1, 2, 3]
probes:
  - &greedy
    name: greedy
    probe: ExposureBias
    probe.judge: "arm:judge"
    probe.lengths: [10, 40, 160]
    probe.samples: 512
    probe.temperature: 0
    probe.split: test
  - {<<: *greedy, name: sampled, probe.temperature: 1}
