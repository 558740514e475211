# Architectures on a generated task: recall, or with --config NAME copy, parity or permutation.
base: {config: recall, model.schedule.warmup: 50}
arms:
  LSTM: {model.backbone: LSTM}
  Mogrifier: {model.backbone: Mogrifier, model.backbone.layers: 1}
  Llama: {model.backbone: Llama}
  minGRU: {model.backbone: MinGRU}
  Mamba-2: {model.backbone: Mamba2}
  mLSTM: {model.backbone: MLSTM}
  Gated DeltaNet: {model.backbone: GatedDeltaNet}
  The same, β to 2: {model.backbone: GatedDeltaNet, model.backbone.negative_eigenvalues: true}
  Hybrid: {config: hybrid, model.backbone.dropout: 0}
seeds: [1, 2, 3]
