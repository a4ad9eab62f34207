"""What is decided: the guarantees, the gates that keep them, and the calibrations that hold those."""
