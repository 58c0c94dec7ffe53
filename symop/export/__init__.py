"""Gets a function out of Python: as a folder of C sources, or as the address of a native entry."""
