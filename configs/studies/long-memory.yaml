# Does a longer memory help at test time, after training with a memory of 128? The rates are those of `memory`.
base: {config: configs/articles.yaml}
arms:
  XL:
    model.backbone.memory: 128
    model.optimizer.lr: 0.003
    probes:
      - probe: Context
        model.backbone.memory: 256
        model.backbone.clamp: 191
        probe.group: ["arm:LSTM"]
        probe.step: 32
        probe.longest: 224
        probe.targets: 6000
        probe.tokens: 1000
  memory 256: {ckpt_path: XL, model.backbone.memory: 256, model.backbone.clamp: 191}  # the greatest distance in training
  memory 512: {ckpt_path: XL, model.backbone.memory: 512, model.backbone.clamp: 191}
  LSTM: {model.backbone: LSTM, model.optimizer.lr: 0.012}
seeds: [1, 2, 3]
