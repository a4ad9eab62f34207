"""Runs each request where it holds up no other: on the spot, in a thread, or in a helper process.

A job is a request on its way through the service. A worker is one of the server's processes, with an event
loop of its own; "on the spot" means on that loop. Start at `dispatch.py`.
"""
