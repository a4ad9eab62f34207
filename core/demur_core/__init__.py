"""Demur's uncertainty scores and calibrators: pure functions, usable without the service.

In the shapes that docstrings give, S counts passes or an ensemble's members, B items, C classes, D outputs or
columns, and T positions or steps. A *pass* is one run of the model over the items, as in MC dropout.
"""
