"""A detector's passes over images."""
