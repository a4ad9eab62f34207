"""Reads a robot's recorded episodes, and tries alarms on them, for `demur episodes`.

`reading` turns JSON Lines or a LeRobot dataset into `Recordings`. `draws` makes the source that an alarm is
calibrated on. For a report, `folds`, `held_out` and `tables` try each score on held-out episodes.
"""
