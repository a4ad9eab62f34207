"""Uncertainty of language models: the scores, and the reading of text that they rest on.

`samples` and `tokens` score a prompt's answers, and `claims` and `passages` the sentences of a long one. The
other modules find the answer in a reply, say when two answers are the same, and find an answer's tokens. A
stored threshold depends on all of them, so a change in what one returns changes a score.
"""
