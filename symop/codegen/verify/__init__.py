"""Checks a finished program against its graph, without running it and without trusting what planned it."""
