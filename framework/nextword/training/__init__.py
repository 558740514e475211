"""What nextword adds to Lightning's Trainer: callbacks, loggers, a metric and a strategy."""
