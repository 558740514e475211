# From Kneser-Ney to the hybrid, on PTB, at equal sizes and tokens.
arms:
  LSTM: {config: configs/budget.yaml, tune: &highest {model.optimizer.lr: [0.012, 0.024, 0.048]}}
  Kneser-Ney: {config: kneser-ney, data.path: ptb}
  NPLM: {config: configs/budget.yaml, model.backbone: NPLM, model.backbone.order: 5, tune: &high {model.optimizer.lr: [0.006, 0.012, 0.024]}}
  RNN: {config: configs/budget.yaml, model.backbone: RNN}
  GRU: {config: configs/budget.yaml, model.backbone: GRU, tune: *high}
  Transformer:
    config: configs/budget.yaml
    model.backbone: Transformer
    model.backbone.layers: 2
    model.backbone.dropout: 0
    model.backbone.inner: 256
    model.backbone.window: 32
    model.backbone.stride: null  # each segment on its own
    tune: *high
  ON-LSTM: {config: configs/budget.yaml, model.backbone: ONLSTM, model.backbone.chunk_size: 8, tune: *highest}
  Transformer-XL:
    config: configs/budget.yaml
    model.backbone: TransformerXL
    model.backbone.layers: 2
    model.backbone.dropout: 0
    model.backbone.inner: 256
    model.backbone.memory: 32
    model.backbone.pre_norm: true
  Mogrifier: {config: configs/budget.yaml, model.backbone: Mogrifier, model.backbone.rank: 16, tune: *highest}
  Llama:
    config: configs/budget.yaml
    model.backbone: Llama
    model.backbone.inner: 176
    model.backbone.window: 64
    tune: &low {model.optimizer.lr: [0.0015, 0.003, 0.006]}
  Mamba-2: {config: configs/budget.yaml, model.backbone: Mamba2, tune: *high}
  mLSTM: {config: configs/budget.yaml, model.backbone: MLSTM, model.backbone.inner: 176}
  minGRU: {config: configs/budget.yaml, model.backbone: MinGRU, model.backbone.inner: 216}
  Gated DeltaNet: {config: configs/budget.yaml, model.backbone: GatedDeltaNet, model.backbone.inner: 128}
  Hybrid:
    config: configs/budget.yaml
    model.backbone:
      class_path: Stack
      init_args:
        layers:
          - class_path: GatedDeltaNetLayer
          - {class_path: FeedForward, init_args: {inner: 152}}
          - {class_path: SelfAttention, init_args: {window: 64}}
          - {class_path: FeedForward, init_args: {inner: 152}}
    tune: *low
match: {parameters: 1.55M, by: model.width}
tune: {model.optimizer.lr: [0.003, 0.006, 0.012]}
seeds: [1, 2, 3]
