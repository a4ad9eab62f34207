"""The promises that a calibration can make, a module each."""
