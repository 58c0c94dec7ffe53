"""The steps, regions, checks and memory of a call, for every target."""
