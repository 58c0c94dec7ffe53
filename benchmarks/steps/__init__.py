"""Each engine's own code for the training steps of `benchmarks.workloads.sparse`, a module for each pair."""
