# The second epoch adds a roll-out in which a quarter of the inputs are the model's own.
extends: teacher-forcing.yaml
model:
  init_args:
    regularizers+:
      - class_path: DAgger
        init_args: {decay: 0.75}
