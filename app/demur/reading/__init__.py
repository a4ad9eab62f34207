"""What is read: request bodies, tensors, and the shapes that other software writes."""
