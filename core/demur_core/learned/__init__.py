"""Holds the small models that a calibration fits, and that serving then applies with NumPy and numba alone.

Fitting is seeded. Applying adds each row's terms in a fixed order, so that a row gives the same bits in any
batch, and an episode however it is cut into calls.
"""
