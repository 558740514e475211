# AWD-LSTM with the cosine regularizer (Gao et al., 2019).
extends: ptb/awd-lstm
model:
  init_args:
    regularizers:
      - class_path: WeightDrop
        init_args: {rate: 0.5}
      - class_path: EmbeddingDropout
        init_args: {rate: 0.1}
      - class_path: AR
        init_args: {alpha: 2.0}
      - class_path: TAR
        init_args: {beta: 1.0}
      - class_path: VariableBPTT
      - class_path: GradientClipping
        init_args: {norm: 0.25}
      - class_path: CosReg
        init_args: {gamma: 1.0}
      - class_path: NTASGD  # last, so that --model.regularizers.finetune reaches it
