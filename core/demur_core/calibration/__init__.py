"""Finds the thresholds that keep a promise, and watches the promise afterwards.

`alpha` is the rate of losses that a promise allows, and `delta` the chance that a calibration may fail to
keep it. A *draw* is what is statistically independent: an item, or a group of them such as one patient's. A
higher score is always less sure.
"""
