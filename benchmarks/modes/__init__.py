"""The things that are measured, one module each."""
