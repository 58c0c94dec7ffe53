"""Each engine's own code for the training steps in `benchmarks.workloads`, a module for each pair."""
