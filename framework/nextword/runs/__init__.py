"""Run folders and what is in them: configs, checkpoints, logs and results."""
