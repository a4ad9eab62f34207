"""Provides short vectors for compiled loops, where numba's own vectorising leaves most of a core idle."""
