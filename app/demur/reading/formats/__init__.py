"""Reading what other software writes, a module per format."""
