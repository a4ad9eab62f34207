"""The `detections` kind: a detector's passes over images. Start at `request.py`."""
