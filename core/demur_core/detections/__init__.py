"""Scores the uncertainty of object detectors, from several passes over one image.

A *detection* is one box from one pass. `grouping` decides which detections are the same *object*, and
`objects` scores each object by how far its members agree. Boxes are x1, y1, x2, y2.
"""
