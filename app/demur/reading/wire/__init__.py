"""From request bytes to plain documents and tensors."""
