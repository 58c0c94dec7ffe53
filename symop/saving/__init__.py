"""Functions as data: for pickles, and for the files of `save` and `load`."""
