# The second and third epochs add roll-outs in which 20% and 36% of the inputs are the model's own.
extends: lstm.yaml
model:
  init_args:
    regularizers+:
      - class_path: DAgger
        init_args: {decay: 0.8}
