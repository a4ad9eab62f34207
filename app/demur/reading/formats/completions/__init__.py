"""Reads language model servers' replies, whole or streamed, as generations.

A *generation* is one thing that a model wrote, with its log-probs and how it ended. Each server's module has
`recognises(reply)` and `read(reply, listed)`, which turns a reply or a chunk into parts. `listed` says that
it came in a list, and so may be one chunk of a stream. `replies` joins the parts into generations, so that a
reply is read the same way whether or not it was streamed.
"""
