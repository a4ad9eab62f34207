"""Reads logs in JSON Lines: labelled answers of a language model, or decisions with their outcomes."""
