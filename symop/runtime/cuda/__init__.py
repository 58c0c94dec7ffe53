"""Building CUDA programs, and running them on a device."""
