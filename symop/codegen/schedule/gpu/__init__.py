"""Tiles and strips, for blocks of threads."""
