"""What a calibration fits and keeps beside its gate: a learned score, and the reference for novelty."""
