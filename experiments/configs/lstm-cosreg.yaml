extends: lstm.yaml
model:
  init_args:
    regularizers+: [CosReg]
