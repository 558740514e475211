# The neural cache, dynamic evaluation and interpolation, on Zaremba's small LSTM.
arms:
  LSTM: {config: ptb/zaremba-small}
  Kneser-Ney: {config: kneser-ney, data.path: ptb}
  cache:
    ckpt_path: LSTM
    model.adapters: [&cache {class_path: NeuralCache, init_args: {window: 500, theta: 0.5, weight: 0.2}}]
  dynamic:
    ckpt_path: LSTM
    model.adapters: [{class_path: DynamicEvaluation, init_args: {lr: 1.0, decay: 0.002}}]
  mixed:
    ckpt_path: LSTM
    model.adapters: [&mixed {class_path: Interpolation, init_args: {runs: ["arm:Kneser-Ney"]}}]
  cache and mixed: {ckpt_path: LSTM, model.adapters: [*cache, *mixed]}
