"""Reads a model's results as people really save them: a table of predictions, or COCO's JSON.

A table goes from `sheets` (find the columns) through `rows` (choose the rows) and `cells` (read numbers and
names) to the reader of its kind: `classifier`, `multi_label` or `regression`.
"""
