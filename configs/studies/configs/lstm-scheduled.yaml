# The share of gold inputs falls to 0.75 over the 3,633 updates.
extends: lstm.yaml
model:
  init_args:
    regularizers+:
      - class_path: ScheduledSampling
        init_args: {schedule: linear, slope: 7.0e-5, floor: 0.75}
