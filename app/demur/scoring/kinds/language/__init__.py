"""The two kinds of request about language models: `samples` and `claims`.

`samples.py` scores a prompt's answers. It reads the `prompts`, takes the `answers` out of their generations,
gives each a meaning by its `equivalence`, and scores their `agreement`. Labels are read in `accepted` and
compared in `judging`. `claims.py` scores the sentences of a long answer.
"""
