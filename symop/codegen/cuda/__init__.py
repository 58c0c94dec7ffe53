"""The GPU schedule of kernels, the plan of a call, and the CUDA printer."""
