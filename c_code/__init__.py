"""C sources and headers that generated programs include or call."""
