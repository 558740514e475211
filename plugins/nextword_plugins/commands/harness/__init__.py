"""`nextword harness`: lm-eval's benchmarks on any language model."""
