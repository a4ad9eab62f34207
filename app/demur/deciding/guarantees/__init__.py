"""The promises that a calibration can make. `base.py` says what each must do, and `table.py` lists them."""
