"""The kinds of model output: each a request schema, a scorer and a way to judge an item."""
