"""`function`, `load` and `eval`, and all that can be asked of a compiled function."""
