"""Language model servers' replies, whole or streamed.

A server's module turns a reply or a chunk into parts. `replies` joins those into generations, so that a
reply is read the same way whether or not it was streamed.
"""
