"""From labelled items to a stored version of a calibration, and from that version to decisions.

Making one begins in `calibrate.py`, serving one in `pipeline.py` and `version.py`, and checking one in
`feedback.py`.
"""
