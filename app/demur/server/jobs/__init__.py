"""Running each POST where it holds up no other: on the spot, in a thread, or in a helper process."""
