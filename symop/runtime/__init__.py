"""Building, caching, loading and calling native programs."""
