"""The command line's work on users' files. None of it needs a server."""
