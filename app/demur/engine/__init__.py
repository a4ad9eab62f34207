"""Demur's operations, and the engine that runs them in the caller's own process."""
