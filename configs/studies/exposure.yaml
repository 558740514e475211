# Do scheduled sampling and DAgger cure exposure bias in a language model?
arms:
  teacher forcing: {config: configs/lstm.yaml}
  scheduled sampling: {config: configs/lstm-scheduled.yaml}
  DAgger: {config: configs/lstm-dagger.yaml}
  judge: {config: configs/transformer-xl.yaml, seeds: [1], probes: []}
probes:
  - {probe: ExposureBias, probe.judge: "arm:judge", probe.samples: 512}
