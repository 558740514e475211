"""The figures that `score` and the probes share."""
