"""Writes an audit's items out to be labelled, reads their labels back, and calibrates on them.

An audit is a random sample of the live items under a name. `export` writes those that wait for a label.
`rows` reads the filled file, `truths` makes labels of its rows, and `labelling` stores them.
"""
