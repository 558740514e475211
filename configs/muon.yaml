# Muon, with a rate that holds and then falls. Give it after any starter, as in --config llama --config muon.
model:
  class_path: LanguageModel
  init_args:
    regularizers:
      - class_path: GradientClipping
        init_args: {norm: 1.0}
    optimizer:
      class_path: Muon
      init_args: {lr: 0.005, weight_decay: 0.1, betas: [0.9, 0.999]}
    schedule:
      class_path: WSD
      init_args: {warmup: up to 30, cooldown: 0.8}
data:
  init_args: {batch_size: 16, segment: 64, shift: true}
trainer:
  max_epochs: 4
