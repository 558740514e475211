extends: rnn-clipped.yaml
model:
  init_args:
    regularizers:
      - class_path: GradientClipping  # only logs the norm
        init_args: {norm: null}
