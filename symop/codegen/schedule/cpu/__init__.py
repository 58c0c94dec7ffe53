"""Strips of rows, vectors and threads."""
