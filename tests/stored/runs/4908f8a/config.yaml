# run 22168c5873a8
seed_everything: 2
trainer:
  accelerator: auto
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: null
  callbacks: null
  fast_dev_run: false
  max_epochs: 1
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  log_every_n_steps: null
  enable_checkpointing: null
  enable_progress_bar: null
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: false
  use_distributed_sampler: false
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: null
  enable_autolog_hparams: true
  model_registry: null
model:
  class_path: LanguageModel
  init_args:
    backbone:
      class_path: ONLSTM
      init_args:
        chunk_size: 2
        weight_drop: 0.0
        reference: false
        triton: null
        layers: 1
        hidden: null
        dropout: 0.0
        input_dropout: null
        output_dropout: null
        locked: true
        residual: false
    lexicon:
      class_path: Softmax
      init_args:
        tied: true
        init_range: 0.1
        zipf_bias: false
        bias: null
    width: 8
    init_range: null
    regularizers: null
    optimizer:
      class_path: torch.optim.Adam
      init_args:
        lr: 0.001
        betas:
        - 0.9
        - 0.999
        eps: 1.0e-08
        weight_decay: 0.0
        amsgrad: false
        foreach: null
        maximize: false
        capturable: false
        differentiable: false
        fused: null
        decoupled_weight_decay: false
    schedule: null
    adapters: null
    groups: null
data:
  class_path: TextData
  init_args:
    path: null
    tokenizer: null
    context: stream
    batch_size: 4
    segment: 8
    streams: 1
    fit_streams: 10
    vocabulary_size: null
    min_count: null
    lowercase: false
    split_punctuation: false
    encoding: null
    verbatim: null
    column: text
    tokenizer_settings: null
    shift: null
init_from: null
tokens: null
native_bf16: null
save_minutes: 10.0
save_at_tokens: []
probes: []
compile: false
wandb: null
at_test: {}
