"""Speed and memory, each against plain PyTorch and the machine's limit. Run `python -m benchmarks`."""
