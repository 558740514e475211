"""The parts of the Trainer that are nextword's own: callbacks, loggers, a metric and a strategy."""
