"""symop beside JAX, PyTorch and PyTensor. See `python -m benchmarks --help`."""
