# What does Transformer-XL's memory give, and does a longer one help at test time?
arms:
  Transformer-XL:
    config: configs/transformer-xl.yaml
    probes:
      - {probe: Context, probe.group: ["arm:Transformer"], probe.step: 8, probe.longest: 96, probe.targets: 500}
  memory 0: {ckpt_path: Transformer-XL, model.backbone.memory: 0}
  memory 8: {ckpt_path: Transformer-XL, model.backbone.memory: 8}
  memory 64: {ckpt_path: Transformer-XL, model.backbone.memory: 64}
  memory 128: {ckpt_path: Transformer-XL, model.backbone.memory: 128}
  Transformer:
    config: configs/transformer.yaml
    probes:
      - {probe: Context, probe.group: ["arm:Transformer-XL"], probe.step: 8, probe.longest: 96, probe.targets: 500}
  sliding by 8: {ckpt_path: Transformer, model.backbone.stride: 8}
seeds: [1, 2, 3]
