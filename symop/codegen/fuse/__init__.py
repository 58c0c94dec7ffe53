"""Which values get memory, and which share a kernel."""
