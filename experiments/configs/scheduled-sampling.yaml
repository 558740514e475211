# The share of gold inputs falls to 0.75 over the 908 updates.
extends: teacher-forcing.yaml
model:
  init_args:
    regularizers+:
      - class_path: ScheduledSampling
        init_args: {schedule: linear, slope: 2.75e-4, floor: 0.75, two_pass: true}
