# What do Transformer-XL's recurrence and relative positions give, and does a longer memory help at test time?
base: {config: configs/articles.yaml}
arms:
  XL:
    probes:
      - probe: Context
        model.backbone.memory: 256
        model.backbone.clamp: 127
        probe.group: ["arm:no recurrence", "arm:LSTM"]
        probe.step: 32
        probe.longest: 256
        probe.targets: 600
        probe.tokens: 5000
      - &borders {name: borders, probe: Context, probe.step: 2, probe.longest: 4, probe.targets: 2}
  no recurrence: {model.backbone.memory: 0, probes: [*borders], tune: {model.optimizer.lr: [0.003, 0.006, 0.012]}}
  absolute positions:
    model.backbone:
      class_path: AbsoluteXL
      init_args: {layers: 2, heads: 4, inner: 256, memory: 64, pre_norm: true, dropout: 0.0}
  LSTM: {model.backbone: LSTM, tune: {model.optimizer.lr: [0.006, 0.012, 0.024]}}
  memory 128: {ckpt_path: XL, model.backbone.memory: 128, model.backbone.clamp: 127}  # the greatest distance in training
  memory 256: {ckpt_path: XL, model.backbone.memory: 256, model.backbone.clamp: 127}
  memory 256 unclamped: {ckpt_path: XL, model.backbone.memory: 256}
  absolute, memory 256: {ckpt_path: absolute positions, model.backbone.memory: 256}
tune: {model.optimizer.lr: [0.0015, 0.003, 0.006]}
seeds: [1, 2, 3]
