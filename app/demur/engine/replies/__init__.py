"""What scoring gives, and the forms in which any operation replies."""
