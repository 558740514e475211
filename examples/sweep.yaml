# A wandb sweep over the lstm starter: `wandb sweep examples/sweep.yaml`, then the `wandb agent` command that it prints.
# Any option of `nextword fit` can be a parameter. Put your own text after --data.path.
project: nextword
method: bayes
run_cap: 20
metric: {name: val/perplexity, goal: minimize}
parameters:
  model.optimizer.lr: {distribution: log_uniform_values, min: 0.001, max: 0.02}
  model.optimizer.weight_decay: {distribution: log_uniform_values, min: 0.01, max: 0.3}
  model.backbone.dropout: {distribution: uniform, min: 0.0, max: 0.5}
  model.width: {values: [128, 200, 256]}
command: [nextword, fit, --config, lstm, --data.path, ptb, --wandb, online, "${args}"]
