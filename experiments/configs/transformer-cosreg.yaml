extends: transformer.yaml
model:
  init_args:
    regularizers+: [CosReg]
