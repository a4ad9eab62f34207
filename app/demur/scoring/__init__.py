"""What is measured: each kind of model output, and the scored items that it gives."""
