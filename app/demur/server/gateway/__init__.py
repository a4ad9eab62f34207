"""The gateway stands between an application and a language model's server, and scores each reply.

The application is the *caller*, and the model's server is the *upstream*. `gating` and `observing` each serve
a whole call. The other modules are their steps.
"""
